#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/json.h"
#include "server/generation_request.h"

namespace moesaic {

// Lays out logprobs in the three forms that the API has for them.
class LogprobWriter {
 public:
  // The arguments must outlive this object.
  LogprobWriter(const Tokenizer& tokenizer, const ReplyOptions& options)
      : tokenizer_(tokenizer), options_(options) {}

  Json chat(std::span<const SampledToken> tokens) const;
  // `echoed` is the prompt if it is to come first, or else empty. Advances `offset`, which counts characters.
  Json completion(std::span<const TokenId> echoed, const ChoiceOutput& output, std::size_t& offset) const;
  Json prompt(std::span<const SampledToken> scored) const;

 private:
  std::string text(TokenId token) const;
  std::string label(TokenId token) const;
  Json chat_entry(TokenLogprob scored) const;
  Json top_by_label(const SampledToken& sampled) const;

  const Tokenizer& tokenizer_;
  const ReplyOptions& options_;
};

}  // namespace moesaic
