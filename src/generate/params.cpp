#include "generate/params.h"

#include <algorithm>
#include <cmath>

#include "generate/choice_decoder.h"
#include "generate/request_error.h"
#include "generate/text_model.h"
#include "sched/request.h"

namespace moesaic {
namespace {

float resolve_number(const NumberRange& range, std::optional<double> given, float fallback) {
  range.check(given);
  const auto value = static_cast<float>(given.value_or(fallback));
  return range.excludes_min ? std::max(value, std::numeric_limits<float>::min()) : value;
}

// As in vLLM, a temperature below 1e-5 is greedy, and any other is at least 0.01.
float resolve_temperature(std::optional<double> given, float fallback) {
  param_ranges::kTemperature.check(given);
  const double temperature = given.value_or(fallback);
  return temperature < 1e-5 ? 0.0F : std::max(static_cast<float>(temperature), 0.01F);
}

void check_ranges(const GenerateParams& params, const ModelInfo& info, int max_logprobs) {
  param_ranges::kSamples.check(params.n);
  param_ranges::kTopK.check(params.top_k);
  param_ranges::kMinTokens.check(params.min_tokens);
  param_ranges::max_tokens(params.echo, params.max_tokens_field).check(params.max_tokens);
  param_ranges::logprobs("logprobs", max_logprobs).check(params.logprobs);
  param_ranges::logprobs("prompt_logprobs", max_logprobs).check(params.prompt_logprobs);
  param_ranges::truncation(info.max_model_len).check(params.truncate_prompt_tokens);
  if (params.truncate_prompt_tokens == 0) reject_field("truncate_prompt_tokens", "must not be 0");
  if (const auto& salt = params.cache_salt; salt && (salt->empty() || salt->size() > limits::kCacheSaltBytes))
    reject_field("cache_salt", fmt::format("must have 1 to {} bytes", limits::kCacheSaltBytes));
}

// The lists are limited because each step reads them, on the thread that serves all requests.
void check_list_size(std::string_view field, std::size_t tokens) {
  if (tokens > limits::kTokensInList)
    fail("{} has {} tokens, and the limit is {}", field, tokens, limits::kTokensInList);
}

std::vector<std::pair<TokenId, float>> resolve_logit_bias(const std::map<TokenId, double>& given,
                                                          int vocabulary_size) {
  constexpr double kLargestBias = 100;
  check_list_size("logit_bias", given.size());
  std::vector<std::pair<TokenId, float>> biases;
  biases.reserve(given.size());
  for (const auto& [token, bias] : given) {
    if (token < 0 || token >= vocabulary_size) {
      reject_field("logit_bias",
                   fmt::format("has the key \"{}\", which is not a token id in the vocabulary, 0 to {}",
                               token, vocabulary_size - 1));
    }
    if (!std::isfinite(bias)) reject_field(fmt::format("logit_bias.{}", token), "must be a finite number");
    biases.emplace_back(token, static_cast<float>(std::clamp(bias, -kLargestBias, kLargestBias)));
  }
  return biases;
}

std::vector<TokenId> resolve_allowed_tokens(const std::optional<std::vector<TokenId>>& given,
                                            int vocabulary_size) {
  if (!given) return {};
  if (given->empty()) reject_field("allowed_token_ids", "must not be empty");
  check_token_ids("allowed_token_ids", *given, vocabulary_size);
  std::vector<TokenId> tokens = *given;
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

// A word is banned as it stands, and also after a space, which may change its tokens.
std::vector<std::vector<TokenId>> resolve_bad_words(std::span<const std::string> words,
                                                    const TextModel& model) {
  if (words.size() > limits::kBadWords)
    reject_field("bad_words", fmt::format("has more than {} words", limits::kBadWords));
  std::vector<std::vector<TokenId>> spellings;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string field = fmt::format("bad_words[{}]", i);
    std::string word = words[i];
    if (word.size() > limits::kBadWordBytes)
      reject_field(field, fmt::format("is over {} bytes", limits::kBadWordBytes));
    if (const std::size_t start = word.find_first_not_of(" \t\r\n"); start != word.npos) word.erase(0, start);

    const std::vector<TokenId> bare = model.tokenizer().encode(word, false);
    if (bare.empty()) reject_field(field, "must not be empty");
    const std::vector<TokenId> spaced = model.tokenizer().encode(' ' + word, false);
    spellings.push_back(bare);
    if (spaced != bare) spellings.push_back(spaced);
  }
  // The model cannot write a token beyond its vocabulary, so such a word needs no ban.
  std::erase_if(spellings, [&](const std::vector<TokenId>& tokens) {
    return std::ranges::max(tokens) >= model.info().vocabulary_size;
  });
  std::size_t total = 0;
  for (const std::vector<TokenId>& tokens : spellings) total += tokens.size();
  check_list_size("bad_words", total);
  return spellings;
}

std::vector<TokenId> resolve_stop_tokens(const GenerateParams& params, const TextModel& model) {
  std::vector<TokenId> tokens = params.stop_token_ids;
  if (tokens.size() > limits::kStops)
    reject_field("stop_token_ids", fmt::format("has more than {} ids", limits::kStops));
  check_token_ids("stop_token_ids", tokens, model.info().vocabulary_size);
  if (!params.ignore_eos) tokens.insert(tokens.end(), model.end_tokens().begin(), model.end_tokens().end());
  return tokens;
}

void check_first_token_exists(const Request& request) {
  if (request.allowed_tokens.empty()) return;
  std::vector<TokenId> banned = request.min_tokens > 0 ? request.stop_tokens : std::vector<TokenId>{};
  for (const std::vector<TokenId>& word : request.bad_words) {
    if (word.size() == 1) banned.push_back(word.front());
  }
  std::ranges::sort(banned);
  const auto is_banned = [&](TokenId token) { return std::ranges::binary_search(banned, token); };
  if (std::ranges::all_of(request.allowed_tokens, is_banned))
    fail("allowed_token_ids has only tokens that bad_words or min_tokens ban");
}

void check_stop_strings(std::string_view field, std::span<const std::string> stops) {
  if (stops.size() > limits::kStops)
    reject_field(field, fmt::format("has more than {} strings", limits::kStops));
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < stops.size(); ++i) {
    if (stops[i].empty()) reject_field(fmt::format("{}[{}]", field, i), "must not be empty");
    bytes += stops[i].size();
  }
  if (bytes > limits::kStopBytes) reject_field(field, fmt::format("is over {} bytes", limits::kStopBytes));
}

std::optional<int> resolve_thinking_budget(const GenerateParams& params, bool parses_reasoning) {
  param_ranges::kThinkingTokenBudget.check(params.thinking_token_budget);
  if (params.thinking_token_budget.value_or(-1) == -1) return std::nullopt;
  if (parses_reasoning) return params.thinking_token_budget;
  if (params.requires_thinking_budget)
    reject_field("thinking_token_budget", "needs a server that was started with --reasoning-parser");
  return std::nullopt;
}

}  // namespace

void NumberRange::check(std::optional<double> value) const {
  if (!value || contains(*value)) return;
  if (*value == min) reject_field(name, fmt::format("must be above {:g}", min));
  reject_field(name, max < kUnbounded ? fmt::format("must be a number from {:g} to {:g}", min, max)
                                      : fmt::format("must be a finite number of at least {:g}", min));
}

void IntegerRange::check(std::optional<int> value) const {
  if (value && (*value < min || *value > max))
    reject_field(name, fmt::format("must be an integer from {} to {}", min, max));
}

void check_token_ids(std::string_view field, std::span<const TokenId> tokens, int vocabulary_size) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocabulary_size) continue;
    reject_field(fmt::format("{}[{}]", field, i),
                 fmt::format("must be a token id in the vocabulary, 0 to {}", vocabulary_size - 1));
  }
}

Request resolve_sampling(const GenerateParams& params, const TextModel& model, int max_logprobs) {
  using namespace param_ranges;
  check_ranges(params, model.info(), max_logprobs);
  const int vocabulary_size = model.info().vocabulary_size;
  const SamplingParams& sampling = model.defaults().sampling;
  const Penalties& penalties = model.defaults().penalties;

  Request request;
  request.sampling = {.temperature = resolve_temperature(params.temperature, sampling.temperature),
                      .min_p = resolve_number(kMinP, params.min_p, sampling.min_p),
                      .top_k = std::clamp(params.top_k.value_or(sampling.top_k), 0, vocabulary_size),
                      .top_p = resolve_number(kTopP, params.top_p, sampling.top_p)};
  if (params.n > 1 && request.sampling.temperature == 0) reject_field("n", "must be 1 at temperature 0");
  if (params.seed && *params.seed != -1) request.seed = static_cast<std::uint64_t>(*params.seed);
  request.penalties = {
      .repetition = resolve_number(kRepetitionPenalty, params.repetition_penalty, penalties.repetition),
      .presence = resolve_number(kPresencePenalty, params.presence_penalty, penalties.presence),
      .frequency = resolve_number(kFrequencyPenalty, params.frequency_penalty, penalties.frequency)};
  request.logit_bias = resolve_logit_bias(params.logit_bias, vocabulary_size);
  request.allowed_tokens = resolve_allowed_tokens(params.allowed_token_ids, vocabulary_size);
  request.bad_words = resolve_bad_words(params.bad_words, model);
  request.stop_tokens = resolve_stop_tokens(params, model);
  request.min_tokens = params.min_tokens;
  request.logprobs = params.logprobs;
  request.prompt_logprobs = params.prompt_logprobs;
  request.priority = params.priority;
  request.cache_salt = params.cache_salt.value_or("");
  check_first_token_exists(request);
  return request;
}

TextOptions resolve_text_options(const GenerateParams& params, const TextModel& model,
                                 bool parses_reasoning) {
  check_stop_strings(params.stop_field, params.stop);
  const std::vector<TokenId>& ends = model.end_tokens();
  return {.stop_strings = params.stop,
          .min_tokens = params.min_tokens,
          .include_stop_in_output = params.include_stop_str_in_output,
          .skip_special_tokens = params.skip_special_tokens.value_or(model.defaults().skip_special_tokens),
          .kept_tokens = model.marker_tokens(),
          .main_end_token = params.ignore_eos || ends.empty() ? std::nullopt : std::optional(ends.front()),
          .end_tokens = ends,
          .thinking_token_budget = resolve_thinking_budget(params, parses_reasoning)};
}

}  // namespace moesaic
