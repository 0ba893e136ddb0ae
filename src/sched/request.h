#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/token.h"
#include "program/sampling.h"

namespace moesaic {

using RequestId = std::uint64_t;

// One continuation of one prompt.
struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  std::optional<std::uint64_t> seed;  // unset: the engine draws one
  int max_tokens = 16;                // 0 only scores the prompt
  std::vector<TokenId> stop_tokens;   // every token that ends the reply, the model's EOS included
  // How many alternatives to report beside each generated token, and beside each prompt token.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
};

enum class FinishReason {
  Stop,    // the last token is one of `stop_tokens`
  Length,  // `max_tokens` was reached
  Abort,   // cancelled, or the engine shut down
  Error,
};

// What one step added to a request.
struct RequestUpdate {
  // In the first update only, and only if asked for: entry i scores prompt token i + 1.
  std::vector<SampledToken> prompt_logprobs;
  // Only `token` is meaningful unless the request asked for logprobs.
  std::vector<SampledToken> tokens;
  std::optional<FinishReason> finish;  // set in the last update
  std::string error;                   // with FinishReason::Error
};

}  // namespace moesaic
