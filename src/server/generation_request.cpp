#include "server/generation_request.h"

#include <algorithm>
#include <limits>
#include <random>

#include "server/api_error.h"
#include "server/chat_prompt.h"
#include "server/limits.h"
#include "server/unsupported_fields.h"

namespace moesaic {
namespace {

constexpr int kDefaultCompletionTokens = 16;

std::string read_id(Endpoint endpoint, const Field& body, std::optional<std::string_view> header_id) {
  std::string tail = header_id ? std::string(*header_id) : body["request_id"].string().value_or("");
  if (tail.size() > limits::kRequestIdBytes) {
    body["request_id"].reject(fmt::format("or X-Request-Id is over {} bytes", limits::kRequestIdBytes));
  }
  if (tail.empty()) {
    std::random_device random;
    for (int word = 0; word < 4; ++word) tail += fmt::format("{:08x}", random());
  }
  return (endpoint == Endpoint::Chat ? "chatcmpl-" : "cmpl-") + tail;
}

SamplingParams read_sampling(const Field& body, const ModelInfo& info) {
  const SamplingParams& defaults = info.default_sampling;
  const double top_p = body["top_p"].number(0, 1).value_or(defaults.top_p);
  if (top_p == 0) body["top_p"].reject("must be above 0");
  return {
      .temperature = usable_temperature(
          body["temperature"].number(0, std::numeric_limits<float>::max()).value_or(defaults.temperature)),
      .min_p = static_cast<float>(body["min_p"].number(0, 1).value_or(defaults.min_p)),
      .top_k = std::clamp(body["top_k"].integer(-1).value_or(defaults.top_k), 0, info.vocabulary_size),
      .top_p = std::max(static_cast<float>(top_p), std::numeric_limits<float>::min())};
}

std::optional<std::uint64_t> read_seed(const Field& seed) {
  const auto bits = seed.bits();
  return bits == static_cast<std::uint64_t>(-1) ? std::nullopt : bits;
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

void read_stopping(const Field& body, const ServedModel& model, GenerationRequest& request) {
  const Field ids = body["stop_token_ids"];
  if (ids.size() > limits::kStops) ids.reject(fmt::format("has more than {} ids", limits::kStops));
  request.stop_tokens = ids.token_ids(model.info().vocabulary_size);
  request.text = {.stop_strings = read_stop_strings(body["stop"]),
                  .include_stop_in_output = body["include_stop_str_in_output"].boolean().value_or(false),
                  .skip_special_tokens = body["skip_special_tokens"].boolean().value_or(true)};

  const std::vector<TokenId>& ends = model.end_tokens();
  if (!body["ignore_eos"].boolean().value_or(false) && !ends.empty()) {
    request.stop_tokens.insert(request.stop_tokens.end(), ends.begin(), ends.end());
    request.text.main_end_token = ends.front();
  }
}

std::optional<int> read_logprob_count(Endpoint endpoint, const Field& body) {
  const Field logprobs = body["logprobs"];
  if (endpoint == Endpoint::Completions) {
    // Clients send the chat form here too, and vLLM takes it for 0 or 1.
    return logprobs.is_boolean() ? int{*logprobs.boolean()} : logprobs.integer(0, kMaxTopLogprobs);
  }
  const int alternatives = body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0);
  if (logprobs.boolean().value_or(false)) return alternatives;
  if (alternatives > 0) body["top_logprobs"].reject("needs `logprobs` to be true");
  return std::nullopt;
}

ReplyOptions read_reply_options(Endpoint endpoint, const Field& body) {
  const Field stream_options = body["stream_options"];
  ReplyOptions reply{.logprobs = read_logprob_count(endpoint, body),
                     .prompt_logprobs = body["prompt_logprobs"].integer(0, kMaxTopLogprobs),
                     .echo = body["echo"].boolean().value_or(false),
                     .token_ids = body["return_token_ids"].boolean().value_or(false),
                     .tokens_as_ids = body["return_tokens_as_token_ids"].boolean().value_or(false),
                     .stream = body["stream"].boolean().value_or(false),
                     .final_usage = stream_options["include_usage"].boolean().value_or(false)};
  reply.continuous_usage =
      stream_options["continuous_usage_stats"].boolean().value_or(false) && reply.final_usage;

  if (stream_options && !reply.stream) stream_options.reject("needs `stream` to be true");
  if (reply.stream && reply.prompt_logprobs > 0) body["prompt_logprobs"].reject("cannot be streamed");
  if (reply.echo && endpoint == Endpoint::Chat) body["echo"].reject("is supported only by /v1/completions");
  return reply;
}

// Reads the prompts, and fits each with its reply into the context.
class PromptReader {
 public:
  PromptReader(const Field& body, const ServedModel& model, const GenerationRequest& request)
      : body_(body),
        model_(model),
        request_(request),
        chat_(request.endpoint == Endpoint::Chat),
        add_special_tokens_(body["add_special_tokens"].boolean().value_or(!chat_)),
        length_field_(body[chat_ && body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"]),
        max_tokens_(length_field_.integer(request.reply.echo ? 0 : 1)) {}

  std::vector<Prompt> read() const { return chat_ ? std::vector{read_chat()} : read_batch(body_["prompt"]); }

 private:
  Prompt read_chat() const {
    const Field messages = body_["messages"];
    const std::string text = render_chat(model_, body_);
    check_text_length(messages, text);
    return fit(messages, encode_chat(model_.tokenizer(), text, add_special_tokens_));
  }

  std::vector<Prompt> read_batch(const Field& field) const {
    if (!field.required().is_array() || !(field.at(0).is_string() || field.at(0).is_array())) {
      return {read_one(field)};
    }
    if (field.size() * request_.samples > limits::kChoices) {
      field.reject(fmt::format("and `n` ask for more than {} choices", limits::kChoices));
    }
    std::vector<Prompt> prompts;
    for (std::size_t i = 0; i < field.size(); ++i) prompts.push_back(read_one(field.at(i)));
    return prompts;
  }

  Prompt read_one(const Field& field) const {
    if (field.is_array()) {
      Prompt prompt = fit(field, field.token_ids(model_.info().vocabulary_size));
      if (request_.reply.echo) prompt.echo = model_.tokenizer().decode(prompt.tokens, false);
      return prompt;
    }
    if (!field.is_string()) field.reject("must be a string or an array of token ids");
    std::string text = *field.string();
    if (text.empty()) field.reject("must not be empty");
    check_text_length(field, text);
    Prompt prompt = fit(field, model_.tokenizer().encode(text, add_special_tokens_));
    if (request_.reply.echo) prompt.echo = std::move(text);
    return prompt;
  }

  void check_text_length(const Field& field, std::string_view text) const {
    if (text.size() > model_.max_prompt_bytes()) {
      overflow(field, fmt::format("the prompt has {} bytes", text.size()));
    }
  }

  Prompt fit(const Field& field, std::vector<TokenId> tokens) const {
    const ModelInfo& info = model_.info();
    if (tokens.empty()) field.reject("must not be empty");
    if (std::ranges::max(tokens) >= info.vocabulary_size) field.reject("has a token that the model lacks");

    const int room = info.max_model_len - static_cast<int>(tokens.size());
    if (room < std::min(max_tokens_.value_or(1), 1)) {
      overflow(field,
               fmt::format("the prompt has {} tokens, which leaves none for the reply", tokens.size()));
    }
    if (max_tokens_ > room) {
      overflow(length_field_,
               fmt::format("the prompt's {} tokens leave {}, not {}", tokens.size(), room, *max_tokens_));
    }
    const int fallback = info.default_max_tokens.value_or(chat_ ? room : kDefaultCompletionTokens);
    return {.tokens = std::move(tokens), .max_tokens = max_tokens_.value_or(std::min(fallback, room))};
  }

  // Clients recognize this fault by the words "maximum context length is N tokens".
  [[noreturn]] void overflow(const Field& field, std::string_view detail) const {
    field.reject(fmt::format("does not fit: this model's maximum context length is {} tokens, and {}",
                             model_.info().max_model_len, detail));
  }

  const Field& body_;
  const ServedModel& model_;
  const GenerationRequest& request_;
  const bool chat_;
  const bool add_special_tokens_;
  const Field length_field_;
  const std::optional<int> max_tokens_;
};

}  // namespace

std::size_t GenerationRequest::prompt_tokens() const {
  std::size_t count = 0;
  for (const Prompt& prompt : prompts) count += prompt.tokens.size();
  return count;
}

Request GenerationRequest::engine_request(std::size_t choice) const {
  const Prompt& prompt = prompt_of(choice);
  return {.prompt = prompt.tokens,
          .sampling = sampling,
          .seed = seed ? std::optional(*seed + choice % samples) : std::nullopt,
          .max_tokens = prompt.max_tokens,
          .stop_tokens = stop_tokens,
          .logprobs = reply.logprobs,
          .prompt_logprobs =
              reply.echo ? std::max(reply.prompt_logprobs, reply.logprobs) : reply.prompt_logprobs};
}

GenerationRequest read_generation_request(Endpoint endpoint, const Field& body,
                                          std::optional<std::string_view> header_id,
                                          const ServedModel& model) {
  reject_unsupported_fields(body);
  GenerationRequest request{.endpoint = endpoint,
                            .id = read_id(endpoint, body, header_id),
                            .samples = body["n"].integer(1, limits::kSamples).value_or(1),
                            .sampling = read_sampling(body, model.info()),
                            .seed = read_seed(body["seed"]),
                            .reply = read_reply_options(endpoint, body)};
  if (request.samples > 1 && request.sampling.temperature == 0) {
    body["n"].reject("must be 1 at temperature 0");
  }
  read_stopping(body, model, request);

  request.prompts = PromptReader(body, model, request).read();
  if (request.prompt_tokens() * request.samples > limits::kPromptTokens) {
    body[endpoint == Endpoint::Chat ? "messages" : "prompt"].reject(
        fmt::format("and `n` come to more than {} prompt tokens", limits::kPromptTokens));
  }
  return request;
}

float usable_temperature(double temperature) {
  return temperature < 1e-5 ? 0.0F : std::max(static_cast<float>(temperature), 0.01F);
}

}  // namespace moesaic
