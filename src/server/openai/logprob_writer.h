#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/json.h"
#include "generate/generation_request.h"
#include "server/openai/text_blocks.h"

namespace moesaic {

// Lays out one choice's logprobs, in the three forms that the API has for them. It keeps them as JSON text,
// which takes a fraction of the memory of the tokens or of a JSON value.
class LogprobWriter {
 public:
  // The arguments must outlive this object.
  LogprobWriter(const Tokenizer& tokenizer, const GenerationRequest& request)
      : tokenizer_(tokenizer), options_(request.reply), chat_(request.endpoint == Endpoint::Chat) {}

  // `scored` has all of the prompt's tokens but the first.
  void add_prompt(TokenId first, std::span<const ScoredToken> scored);
  void add(std::span<const ScoredToken> tokens);
  // This is the size of the text that it holds.
  std::size_t bytes() const;

  // These append the values of `logprobs` and `prompt_logprobs` for what has been added, and forget it.
  void take_logprobs(TextBlocks& json);
  void take_prompt_logprobs(TextBlocks& json);

 private:
  void add_to_completion(TokenId token, const Json& value, const Json& top);
  std::string text(TokenId token) const;
  std::string label(TokenId token) const;
  Json chat_entry(TokenLogprob scored) const;
  Json prompt_entry(const ScoredToken& sampled) const;
  Json top_by_label(const ScoredToken& sampled) const;

  const Tokenizer& tokenizer_;
  const ReplyOptions& options_;
  const bool chat_;
  // Each of these is an array's elements, between commas. Chat has only `tops_`, for its `content`.
  TextBlocks offsets_, values_, labels_, tops_, prompt_;
  std::size_t offset_ = 0;  // in characters
};

}  // namespace moesaic
