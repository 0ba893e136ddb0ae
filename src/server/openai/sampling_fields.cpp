#include "server/openai/sampling_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>

#include "generate/limits.h"

namespace moesaic {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();
constexpr double kLargestBias = 100;

float read_positive(const Field& field, double max, float fallback) {
  const double value = field.number(0, max).value_or(fallback);
  if (value == 0) field.reject("must be above 0");
  return std::max(static_cast<float>(value), std::numeric_limits<float>::min());
}

SamplingParams read_params(const Field& body, const ModelInfo& info) {
  const SamplingParams& defaults = info.default_sampling;
  return {.temperature =
              usable_temperature(body["temperature"].number(0, kLargestFloat).value_or(defaults.temperature)),
          .min_p = static_cast<float>(body["min_p"].number(0, 1).value_or(defaults.min_p)),
          .top_k = std::clamp(body["top_k"].integer(-1).value_or(defaults.top_k), 0, info.vocabulary_size),
          .top_p = read_positive(body["top_p"], 1, defaults.top_p)};
}

Penalties read_penalties(const Field& body, const ModelInfo& info) {
  return {
      .repetition = read_positive(body["repetition_penalty"], kLargestFloat, info.default_repetition_penalty),
      .presence =
          static_cast<float>(body["presence_penalty"].number(-2, 2).value_or(info.default_presence_penalty)),
      .frequency = static_cast<float>(
          body["frequency_penalty"].number(-2, 2).value_or(info.default_frequency_penalty))};
}

std::optional<std::uint64_t> read_seed(const Field& seed) {
  const auto bits = seed.bits();
  return bits == static_cast<std::uint64_t>(-1) ? std::nullopt : bits;
}

std::vector<std::pair<TokenId, float>> read_logit_bias(const Field& field, int vocabulary_size) {
  std::map<TokenId, float> biases;  // "7" and "07" name one token
  for (const std::string& key : field.keys()) {
    TokenId token = -1;
    const char* const end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocabulary_size) {
      field.reject(fmt::format("has the key \"{:.20}\", which is not a token id in the vocabulary, 0 to {}",
                               key, vocabulary_size - 1));
    }
    constexpr double kLargest = std::numeric_limits<double>::max();
    const double bias = *field[key].required().number(-kLargest, kLargest);
    biases[token] = static_cast<float>(std::clamp(bias, -kLargestBias, kLargestBias));
  }
  return {biases.begin(), biases.end()};
}

std::vector<TokenId> read_allowed_tokens(const Field& field, int vocabulary_size) {
  std::vector<TokenId> tokens = field.token_ids(vocabulary_size);
  if (field && tokens.empty()) field.reject("must not be empty");
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

// A word is banned as it stands, and also after a space, which may change its tokens.
std::vector<std::vector<TokenId>> read_bad_words(const Field& field, const TextModel& model) {
  if (field.size() > limits::kBadWords)
    field.reject(fmt::format("has more than {} words", limits::kBadWords));
  std::vector<std::vector<TokenId>> spellings;
  for (std::size_t i = 0; i < field.size(); ++i) {
    const Field item = field.at(i);
    std::string word = *item.required().string();
    if (word.size() > limits::kBadWordBytes)
      item.reject(fmt::format("is over {} bytes", limits::kBadWordBytes));
    if (const std::size_t start = word.find_first_not_of(" \t\r\n"); start != word.npos) word.erase(0, start);

    const std::vector<TokenId> bare = model.tokenizer().encode(word, false);
    if (bare.empty()) item.reject("must not be empty");
    const std::vector<TokenId> spaced = model.tokenizer().encode(' ' + word, false);
    spellings.push_back(bare);
    if (spaced != bare) spellings.push_back(spaced);
  }
  // The model cannot write these anyway.
  std::erase_if(spellings, [&](const std::vector<TokenId>& tokens) {
    return std::ranges::max(tokens) >= model.info().vocabulary_size;
  });
  return spellings;
}

std::vector<std::string> read_stop_strings(const Field& stop) {
  if (stop && !stop.is_string() && !stop.is_array()) stop.reject("must be a string or an array of strings");
  const std::size_t count = stop.is_string() ? 1 : stop.size();
  if (count > limits::kStops) stop.reject(fmt::format("has more than {} strings", limits::kStops));

  std::vector<std::string> strings;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Field item = stop.is_string() ? stop : stop.at(i);
    strings.push_back(item.string().value_or(""));
    if (strings.back().empty()) item.reject("must not be empty");
    bytes += strings.back().size();
  }
  if (bytes > limits::kStopBytes) stop.reject(fmt::format("is over {} bytes", limits::kStopBytes));
  return strings;
}

void read_stopping(const Field& body, const TextModel& model, GenerationRequest& request) {
  const Field ids = body["stop_token_ids"];
  if (ids.size() > limits::kStops) ids.reject(fmt::format("has more than {} ids", limits::kStops));
  std::vector<TokenId>& stop_tokens = request.common.stop_tokens;
  stop_tokens = ids.token_ids(model.info().vocabulary_size);
  request.common.min_tokens = body["min_tokens"].integer(0).value_or(0);
  request.text = {.stop_strings = read_stop_strings(body["stop"]),
                  .min_tokens = request.common.min_tokens,
                  .include_stop_in_output = body["include_stop_str_in_output"].boolean().value_or(false),
                  .skip_special_tokens = body["skip_special_tokens"].boolean().value_or(
                      model.info().default_skip_special_tokens),
                  .kept_tokens = model.marker_tokens()};

  const std::vector<TokenId>& ends = model.end_tokens();
  if (!body["ignore_eos"].boolean().value_or(false) && !ends.empty()) {
    stop_tokens.insert(stop_tokens.end(), ends.begin(), ends.end());
    request.text.main_end_token = ends.front();
  }
}

}  // namespace

void read_sampling_fields(const Field& body, const TextModel& model, GenerationRequest& request) {
  const ModelInfo& info = model.info();
  Request& common = request.common;
  common.sampling = read_params(body, info);
  common.seed = read_seed(body["seed"]);
  common.penalties = read_penalties(body, info);
  common.logit_bias = read_logit_bias(body["logit_bias"], info.vocabulary_size);
  common.allowed_tokens = read_allowed_tokens(body["allowed_token_ids"], info.vocabulary_size);
  common.bad_words = read_bad_words(body["bad_words"], model);
  read_stopping(body, model, request);
}

}  // namespace moesaic
