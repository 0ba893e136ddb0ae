#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/token.h"
#include "core/token_constraint.h"
#include "program/sampling.h"

namespace moesaic {

// The dispatcher gives a request its id, which names it everywhere below, on other nodes too.
using RequestId = std::uint64_t;

struct Penalties {
  float repetition = 1;  // on tokens of the prompt and the reply
  float presence = 0;    // on tokens of the reply
  float frequency = 0;   // on tokens of the reply
};

struct ConstraintRecipe;  // text/grammar/constraint_recipe.h
struct ThinkingBudget;    // text/parsers/thinking_budget.h

// A Request asks for one continuation of one prompt.
struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  std::optional<std::uint64_t> seed;  // The dispatcher draws a seed if this is unset.
  int max_tokens = 16;                // 0 only scores the prompt
  std::vector<TokenId> stop_tokens;   // every token that ends the reply, the model's EOS included
  // These are the numbers of alternatives to report beside each generated token and each prompt token.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;

  Penalties penalties;
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::vector<TokenId> allowed_tokens;  // An empty list allows every token.
  // The last token of each word is banned whenever the reply so far ends with the word's other tokens.
  std::vector<std::vector<TokenId>> bad_words;
  int min_tokens = 0;  // `stop_tokens` are banned until the reply is this long
  // No other request shares the constraint. Once the request is added, only the engine uses it, on one thread
  // at a time.
  std::shared_ptr<TokenConstraint> constraint;
  // A replica on another node makes the same constraint from this recipe.
  std::shared_ptr<const ConstraintRecipe> constraint_recipe;
  // A forced token overrides all the fields above but the constraint. The forcer is not shared either, and
  // another node makes its own from the budget.
  std::shared_ptr<TokenForcer> forcer;
  std::shared_ptr<const ThinkingBudget> thinking_budget;

  std::int64_t priority = 0;  // lower goes first, under the priority policy
  std::string cache_salt;     // only requests with the same salt share cached prefixes
  // The choices of one API request have the same group, and take turns with other groups. 0 is no group.
  std::uint64_t group = 0;
};

enum class FinishReason {
  Stop,    // the last token is one of `stop_tokens`
  Length,  // `max_tokens` was reached
  Abort,   // the request was aborted, or the engine shut down
  // These three are failures, which come with a message.
  Error,          // the engine is at fault
  Unsatisfiable,  // the request's own fields leave no token to choose, or its constraint exceeds a limit
  OutOfMemory,
};

constexpr bool is_failure(FinishReason reason) { return reason >= FinishReason::Error; }

// This is the message of FinishReason::OutOfMemory. A std::string holds a text this short without allocating.
inline constexpr const char* kOutOfMemoryMessage = "out of memory";

// A ScoredToken is a token of a reply or of a scored prompt. Only `token` is meaningful unless the request
// asked for logprobs.
struct ScoredToken {
  TokenId token = 0;
  float logprob = 0;
  std::int32_t rank = 0;          // 1 for the most likely token
  std::vector<TokenLogprob> top;  // the alternatives that were asked for, best first
};

// A RequestUpdate holds what one step added to a request.
struct RequestUpdate {
  RequestId id = 0;
  // Only the first update has the prompt's logprobs. Entry i scores prompt token i + 1.
  std::vector<ScoredToken> prompt_logprobs;
  std::vector<ScoredToken> tokens;
  std::optional<FinishReason> finish;  // set in the last update
  std::string error;                   // set with a failure

  // Once the request has been scheduled, every update says when that first happened, and how many prompt
  // tokens it then found in the prefix cache.
  std::optional<std::chrono::steady_clock::time_point> scheduled;
  int cached_tokens = 0;

  // The dispatcher adds the replica that serves the request, and the number of that replica's step.
  int replica = 0;
  std::int64_t step = 0;
};

}  // namespace moesaic
