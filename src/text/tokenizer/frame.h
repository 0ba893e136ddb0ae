#pragma once

#include <vector>

#include "core/token.h"
#include "text/tokenizer/setting.h"

namespace moesaic {

// The tokens that `add_special_tokens` puts around a text.
struct Frame {
  // From the `post_processor` of tokenizer.json.
  static Frame read(const Setting& post_processor);

  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

}  // namespace moesaic
