#pragma once

#include <vector>

#include "core/json_view.h"
#include "core/token.h"

namespace moesaic {

// A Frame holds the tokens that `add_special_tokens` puts around a text.
struct Frame {
  // Reads the `post_processor` of tokenizer.json.
  static Frame read(const JsonView& post_processor);

  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

}  // namespace moesaic
