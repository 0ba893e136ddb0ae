#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "generate/params.h"
#include "generate/prepared_request.h"
#include "text/chat/prompt_text.h"

namespace moesaic {

struct Prompt;

// Tokenizes a request's prompts, and fits each with its reply into the context, or throws a RequestError.
class PromptFitter {
 public:
  // The arguments must outlive this object, and the ranges of `params` must have been checked.
  PromptFitter(const TextModel& model, const GenerateParams& params);

  std::vector<PreparedPrompt> fit_prompts(std::vector<Prompt> prompts) const;
  PreparedPrompt fit_chat(std::string_view field, const PromptText& rendered) const;

 private:
  PreparedPrompt fit_prompt(Prompt prompt) const;
  std::vector<TokenId> tokenize(std::string_view field, std::string_view text, PromptFrame frame,
                                std::string_view breaker = {}) const;
  std::vector<TokenId> truncate(std::span<const TokenId> tokens, PromptFrame frame) const;
  // `frame` is what the tokens were encoded with. `max_tokens` is the request's, or else a default.
  PreparedPrompt fit(std::string_view field, std::vector<TokenId> tokens, PromptFrame frame,
                     std::optional<int> max_tokens) const;
  void check_total(std::string_view field, std::size_t tokens) const;
  [[noreturn]] void overflow(std::string_view field, std::string_view detail) const;

  const TextModel& model_;
  const GenerateParams& params_;
  const std::optional<std::size_t> kept_tokens_;  // Truncation keeps this many tokens.
};

}  // namespace moesaic
