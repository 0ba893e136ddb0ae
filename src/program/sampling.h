#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/token.h"

namespace moesaic {

inline constexpr int kMaxTopLogprobs = 64;

// The sampler applies these in the order temperature, min_p, top_k, top_p.
struct SamplingParams {
  float temperature = 1;  // 0 takes the most likely token
  float min_p = 0;        // drops tokens below this fraction of the top probability
  int top_k = 0;          // 0 keeps all; ties at the boundary are kept
  float top_p = 1;        // the token that crosses it is kept
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;
};

// An edit changes one token's logit. Its fields apply in f32 and in their order, before any SamplingParams.
struct LogitEdit {
  TokenId token = 0;
  float bias = 0;        // is added; minus infinity bans the token
  float repetition = 1;  // divides a positive logit and multiplies any other
  float penalty = 0;     // is subtracted
};

// A request is one input row of the Sample op.
struct SampleRequest {
  SamplingParams params;
  std::uint64_t seed = 0;
  std::int32_t position = 0;       // of the token being chosen
  TokenId given_token = -1;        // a prompt token to score in place of a draw, or -1
  std::int32_t top_logprobs = -1;  // how many alternatives to report; -1 skips logprobs altogether
  std::int32_t edit_count = 0;     // the row's LogitEdits, each for a different token
  std::int32_t masked = 0;         // if 1, the tokens that the row's mask does not allow are banned
};

// A SampledToken is one output row of the Sample op. Logprobs are those of the raw logits, before masks,
// edits and temperature.
struct SampledToken {
  TokenId token = 0;
  float logprob = 0;
  std::int32_t rank = 0;  // 1 for the most likely token
  std::int32_t top_count = 0;
  std::array<TokenLogprob, kMaxTopLogprobs> top{};  // best first; the lower id wins a tie

  // Returns the result for a row with a logit that is NaN or infinite. Its token is in range, but means
  // nothing.
  static constexpr SampledToken failure() { return {.logprob = std::numeric_limits<float>::quiet_NaN()}; }
  bool failed() const { return std::isnan(logprob); }
};

}  // namespace moesaic
