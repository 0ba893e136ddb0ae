#pragma once

#include <optional>
#include <string_view>

#include "core/token.h"
#include "text/schema/token_mask.h"

namespace moesaic {

// Follows the text of one answer through its grammar. It knows nothing of reasoning or end tokens.
class AnswerMatcher {
 public:
  virtual ~AnswerMatcher() = default;

  // Adds the tokens that may come next to `mask`, which is empty.
  virtual void allow_next(TokenMask& mask) = 0;
  // Of those, these would start a property that its schema does not mention. There may be none to look for.
  virtual std::optional<TokenMask> discouraged(const TokenMask& allowed) = 0;
  // These return false, and change nothing, if the answer cannot go on so. The token or text is not empty.
  virtual bool accept_token(TokenId token) = 0;
  virtual bool accept_text(std::string_view text) = 0;
  // Undoes the last token or text that was accepted.
  virtual void take_back() = 0;
  // Whether the answer may end here.
  virtual bool is_complete() = 0;
};

}  // namespace moesaic
