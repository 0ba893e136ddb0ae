#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "generate/limits.h"
#include "text/grammar/grammar_spec.h"

namespace moesaic {

// Says how to generate, like vLLM's SamplingParams. Each field is the HTTP API's of the same name, and an
// unset one takes the model's default.
struct GenerateParams {
  int n = 1;
  std::optional<double> temperature;
  std::optional<double> min_p;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<std::int64_t> seed;  // -1 counts as unset.
  std::optional<double> repetition_penalty;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::map<TokenId, double> logit_bias;
  std::optional<std::vector<TokenId>> allowed_token_ids;
  std::vector<std::string> bad_words;

  std::optional<int> max_tokens;
  // Errors call `max_tokens` by this name, which must be a literal.
  std::string_view max_tokens_field = "max_tokens";
  bool clips_max_tokens = false;  // Without clipping, a `max_tokens` that does not fit is refused.
  int min_tokens = 0;
  std::vector<std::string> stop;
  std::string_view stop_field = "stop";  // Errors call `stop` by this name, which must be a literal.
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;
  bool include_stop_str_in_output = false;
  std::optional<bool> skip_special_tokens;
  // -1 counts as unset. The budget does nothing to a reply that does not reason. Without a reasoning parser
  // it does nothing at all, or is refused if `requires_thinking_budget` is true.
  std::optional<int> thinking_token_budget;
  bool requires_thinking_budget = false;

  std::optional<bool> add_special_tokens;
  std::optional<int> truncate_prompt_tokens;  // -1 keeps what fits beside `max_tokens`.
  bool truncation_keeps_start = false;
  bool echo = false;  // The reply opens with the prompt, or in a chat with the message that it continues.

  // Both logprob fields count the alternatives to report beside each token.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;

  // `format` constrains the answer. The two switches below apply to tool calls as well.
  std::optional<GrammarSpec> format;
  bool disable_any_whitespace = false;
  bool disable_additional_properties = false;

  std::int64_t priority = 0;
  std::optional<std::string> cache_salt;
};

// A range has the values that a parameter may take, in requests, generation_config.json and flags alike.
struct NumberRange {
  static constexpr double kUnbounded = std::numeric_limits<float>::max();

  // No range contains NaN.
  bool contains(double value) const { return (excludes_min ? value > min : value >= min) && value <= max; }
  // Throws a RequestError unless the value is unset or in range.
  void check(std::optional<double> value) const;

  const char* name;
  double min;
  double max = kUnbounded;
  bool excludes_min = false;
};

struct IntegerRange {
  // Throws a RequestError unless the value is unset or in range.
  void check(std::optional<int> value) const;

  std::string_view name;
  int min;
  int max = std::numeric_limits<int>::max();
};

namespace param_ranges {

inline constexpr NumberRange kTemperature{"temperature", 0};
inline constexpr NumberRange kMinP{"min_p", 0, 1};
inline constexpr NumberRange kTopP{.name = "top_p", .min = 0, .max = 1, .excludes_min = true};
inline constexpr NumberRange kRepetitionPenalty{.name = "repetition_penalty", .min = 0, .excludes_min = true};
inline constexpr NumberRange kPresencePenalty{"presence_penalty", -2, 2};
inline constexpr NumberRange kFrequencyPenalty{"frequency_penalty", -2, 2};
inline constexpr IntegerRange kSamples{"n", 1, limits::kSamples};
inline constexpr IntegerRange kTopK{"top_k", -1};
inline constexpr IntegerRange kMinTokens{"min_tokens", 0};
inline constexpr IntegerRange kThinkingTokenBudget{"thinking_token_budget", -1};

// With `echo`, a request may ask for no tokens, and then only scores its prompt.
constexpr IntegerRange max_tokens(bool echo, std::string_view name = "max_tokens") {
  return {name, echo ? 0 : 1};
}
constexpr IntegerRange logprobs(std::string_view name, int max_logprobs) { return {name, 0, max_logprobs}; }
constexpr IntegerRange truncation(int max_model_len) { return {"truncate_prompt_tokens", -1, max_model_len}; }

}  // namespace param_ranges

// Throws a RequestError that names the first id outside the vocabulary, as an element of `field`.
void check_token_ids(std::string_view field, std::span<const TokenId> tokens, int vocabulary_size);

struct Request;
struct TextOptions;
class TextModel;

// Checks the parameters, and fills in the model's defaults. The result lacks what depends on the prompt.
// Throws a RequestError that names the field at fault.
Request resolve_sampling(const GenerateParams& params, const TextModel& model, int max_logprobs);
// Checks and completes the parameters that act on the reply's text, as resolve_sampling() does the others.
TextOptions resolve_text_options(const GenerateParams& params, const TextModel& model, bool parses_reasoning);

}  // namespace moesaic
