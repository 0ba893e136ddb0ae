#include "text/chat/prompt_text.h"

#include <algorithm>

#include "core/text.h"
#include "text/tokenizer/metaspace.h"

namespace moesaic {

std::string PromptText::plain() const { return breaker.empty() ? text : replace_all(text, breaker, ""); }

PromptFrame prompt_frame(std::optional<bool> add_special_tokens, bool is_chat) {
  if (!add_special_tokens) return is_chat ? PromptFrame::Opening : PromptFrame::Whole;
  return *add_special_tokens ? PromptFrame::Whole : PromptFrame::None;
}

std::vector<TokenId> encode_prompt(const Tokenizer& tokenizer, std::string_view text, PromptFrame frame,
                                   std::size_t limit, std::string_view breaker) {
  std::vector<TokenId> tokens = tokenizer.encode_up_to(text, false, limit, breaker);
  const auto& [before, after] = tokenizer.frame();
  if (frame == PromptFrame::Whole && tokens.size() <= limit)
    tokens.insert(tokens.end(), after.begin(), after.end());
  if (frame == PromptFrame::None || before.empty()) return tokens;

  // A template may leave white space before the BOS that it writes.
  const auto first = std::ranges::find_if(tokens, [&](TokenId token) {
    return token == before.front() || !trim(tokenizer.bytes(token)).empty();
  });
  const bool has_own = !text.empty() && first != tokens.end() && *first == before.front();
  if (!has_own) tokens.insert(tokens.begin(), before.begin(), before.end());
  return tokens;
}

}  // namespace moesaic
