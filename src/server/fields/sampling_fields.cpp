#include "server/fields/sampling_fields.h"

#include <fmt/core.h>

#include <map>

#include "core/text.h"
#include "generate/limits.h"

namespace moesaic {
namespace {

std::optional<double> read_number(const JsonView& body, const NumberRange& range) {
  return body[range.name].number(range.min, range.max);
}

std::map<TokenId, double> read_logit_bias(const JsonView& field) {
  std::map<TokenId, double> biases;  // "7" and "07" name one token.
  for (const std::string& key : field.keys()) {
    const std::optional<TokenId> token = parse_whole<TokenId>(key);
    if (!token) field.reject(fmt::format("has the key \"{:.20}\", which is not a token id", key));
    biases[*token] = *field[key].required().number();
  }
  return biases;
}

std::vector<std::string> read_bad_words(const JsonView& field) {
  std::vector<std::string> words(elements_to_read(field, limits::kBadWords));
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = field.at(i).required_string();
  return words;
}

std::vector<std::string> read_stop_strings(const JsonView& field) {
  if (field.is_string()) {
    if (field.required_string().empty()) field.reject("must not be empty");
    return {field.required_string()};
  }
  if (field && !field.is_array()) field.reject("must be a string or an array of strings");
  std::vector<std::string> stops(elements_to_read(field, limits::kStops));
  for (std::size_t i = 0; i < stops.size(); ++i) stops[i] = field.at(i).string().value_or("");
  return stops;
}

bool read_keeps_start(const JsonView& side) {
  const std::string word = side.string().value_or("left");
  if (word != "left" && word != "right") side.reject(R"(must be "left" or "right")");
  return word == "right";
}

}  // namespace

std::optional<int> read_integer(const JsonView& body, const IntegerRange& range) {
  return body[range.name].integer(range.min, range.max);
}

GenerateParams read_sampling_fields(const JsonView& body, const ModelInfo& info,
                                    std::string_view stop_field) {
  using namespace param_ranges;
  const JsonView allowed = body["allowed_token_ids"];
  return {
      .temperature = read_number(body, kTemperature),
      .min_p = read_number(body, kMinP),
      .top_k = read_integer(body, kTopK),
      .top_p = read_number(body, kTopP),
      .seed = body["seed"].bits(),
      .repetition_penalty = read_number(body, kRepetitionPenalty),
      .presence_penalty = read_number(body, kPresencePenalty),
      .frequency_penalty = read_number(body, kFrequencyPenalty),
      .logit_bias = read_logit_bias(body["logit_bias"]),
      .allowed_token_ids = allowed ? std::optional(allowed.token_ids(info.vocabulary_size)) : std::nullopt,
      .bad_words = read_bad_words(body["bad_words"]),
      .min_tokens = read_integer(body, kMinTokens).value_or(0),
      .stop = read_stop_strings(body[stop_field]),
      .stop_field = stop_field,
      .stop_token_ids = body["stop_token_ids"].token_ids(info.vocabulary_size),
      .ignore_eos = body["ignore_eos"].boolean().value_or(false),
      .include_stop_str_in_output = body["include_stop_str_in_output"].boolean().value_or(false),
      .skip_special_tokens = body["skip_special_tokens"].boolean(),
      .thinking_token_budget = read_integer(body, kThinkingTokenBudget),
      .requires_thinking_budget = true,
      .add_special_tokens = body["add_special_tokens"].boolean(),
      .truncate_prompt_tokens = read_integer(body, truncation(info.max_model_len)),
      .truncation_keeps_start = read_keeps_start(body["truncation_side"]),
      // Some gateways use the time in milliseconds.
      .priority = static_cast<std::int64_t>(body["priority"].bits().value_or(0)),
      .cache_salt = body["cache_salt"].string()};
}

std::string read_request_id(std::string_view prefix, const JsonView& body, HeaderId header_id) {
  const std::string tail = header_id ? std::string(*header_id) : body["request_id"].string().value_or("");
  if (tail.size() > limits::kRequestIdBytes)
    body["request_id"].reject(fmt::format("or X-Request-Id is over {} bytes", limits::kRequestIdBytes));
  return std::string(prefix) + (tail.empty() ? random_id() : tail);
}

}  // namespace moesaic
