#pragma once

#include <optional>
#include <string_view>

#include "core/token.h"
#include "text/schema/matching/token_mask.h"

namespace moesaic {

struct NextTokens {
  TokenMask allowed;
  // These allowed tokens would start a property that the schema does not mention. Most grammars have none.
  std::optional<TokenMask> discouraged;
};

// An AnswerMatcher follows the text of one answer through its grammar. It knows nothing of reasoning or end
// tokens.
class AnswerMatcher {
 public:
  virtual ~AnswerMatcher() = default;

  // The result is valid until the next call.
  virtual const NextTokens& next_tokens() = 0;
  // Both methods return false, and change nothing, if the grammar rejects the input. The token or text is not
  // empty.
  virtual bool accept_token(TokenId token) = 0;
  virtual bool accept_text(std::string_view text) = 0;
  // Undoes the last token or text that was accepted.
  virtual void take_back() = 0;
  // Returns whether the answer may end here.
  virtual bool is_complete() = 0;
};

}  // namespace moesaic
