#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "generate/generation_request.h"
#include "generate/text_model.h"
#include "server/field.h"

namespace moesaic {

// Tokenizes a request's prompts, and fits each with its reply into the context, or throws a 400 ApiError.
class PromptReader {
 public:
  // Of `request`, the endpoint, the samples, `min_tokens` and the reply's options must have been read.
  PromptReader(const Field& body, const TextModel& model, const GenerationRequest& request);

  std::vector<Prompt> read_batch() const;
  Prompt read_chat(const PromptText& rendered) const;

 private:
  std::optional<std::size_t> read_truncation() const;
  Prompt read_one(const Field& field) const;
  std::size_t tokenizing_limit() const;
  void check_total(const Field& field, std::size_t tokens) const;
  std::string_view text_to_tokenize(const Field& field, std::string_view text) const;
  std::vector<TokenId> truncate(std::span<const TokenId> tokens, PromptFrame frame) const;
  // `frame` is what the tokens were encoded with.
  Prompt fit(const Field& field, std::vector<TokenId> tokens, PromptFrame frame) const;
  [[noreturn]] void overflow(const Field& field, std::string_view detail) const;

  const Field& body_;
  const TextModel& model_;
  const GenerationRequest& request_;
  const bool chat_;
  const PromptFrame frame_;
  const Field length_field_;
  const std::optional<int> max_tokens_;
  const std::optional<std::size_t> kept_tokens_;
  const bool keeps_start_;
};

}  // namespace moesaic
