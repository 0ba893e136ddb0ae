#include "server/openai/openai_encoder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api_error.h"
#include "server/json_text.h"
#include "server/openai/logprobs.h"

namespace moesaic {
namespace {

constexpr std::string_view kEventStart = "data: ";
constexpr std::string_view kEventEnd = "\n\n";
constexpr std::string_view kLastEvent = "data: [DONE]\n\n";

// Estimates use these typical sizes in JSON.
constexpr std::size_t kChoiceKeysBytes = 256;
constexpr std::size_t kTokenIdBytes = 7;
constexpr std::size_t kPromptLogprobBytes = 72;
// Text grows by its escapes, and reasoning is sent under two names.
constexpr std::size_t kTextCopies = 2;

TextBlocks& add_key(TextBlocks& json, std::string_view key) { return ((json += ",\"") += key) += "\":"; }

void add_token_ids(TextBlocks& json, std::string_view key, bool wanted, std::span<const TokenId> tokens) {
  add_key(json, key) += wanted ? fmt::format("[{}]", fmt::join(tokens, ",")) : "null";
}

Json stop_reason_json(const Finish& finish) {
  if (const auto* text = std::get_if<std::string>(&finish.stop_reason)) return *text;
  if (const auto* token = std::get_if<TokenId>(&finish.stop_reason)) return *token;
  return nullptr;
}

}  // namespace

OpenAiEncoder::OpenAiEncoder(std::shared_ptr<const PreparedRequest> request, ReplyOptions options,
                             const Tokenizer& tokenizer, const char* object)
    : request_(std::move(request)),
      options_(std::move(options)),
      tokenizer_(tokenizer),
      envelope_(open_object({{"id", request_->id},
                             {"object", object},
                             {"created", std::time(nullptr)},
                             {"model", options_.model_name}}) +
                R"(,"choices":[)"),
      choices_(request_->choice_count()) {}

ReplyCost OpenAiEncoder::shared_cost(const ReplyOptions& options, std::size_t logprob_bytes) {
  const std::size_t id_bytes = options.token_ids ? kTokenIdBytes : 0;
  return {.is_streamed = options.stream,
          .token_bytes = kTokenTextBytes + id_bytes + (options.logprobs.value_or(-1) + 1) * logprob_bytes,
          .prompt_token_bytes = id_bytes + (options.prompt_logprobs.value_or(-1) + 1) * kPromptLogprobBytes};
}

void OpenAiEncoder::add(std::size_t index, const ChoiceOutput& output, TextBlocks& stream) {
  Choice& choice = choices_[index];
  const bool is_first = !std::exchange(choice.has_output, true);
  std::size_t bytes = gather(index, output, is_first) + kTextCopies * output.raw_text.size();
  if (is_first) bytes += kChoiceKeysBytes + kTextCopies * request_->prompt_of(index).echo.size();
  if (output.token && options_.token_ids) bytes += kTokenIdBytes + 1;
  choice.held_bytes += bytes;
  held_bytes_ += bytes;

  if (output.token) choice.tokens.push_back(output.token->token);
  if (output.finish()) choice.finish = *output.finish();
  choice.usage = output.usage;

  if (!options_.stream) return;
  if (!is_first && !choice.finish && choice.tokens.size() < options_.stream_interval) return;
  if (is_first) write_opening_events(index, stream);
  open_event(stream);
  write_choice(index, stream);
  close_event(index, stream += "]");
}

TextBlocks OpenAiEncoder::finish() {
  TextBlocks json;
  if (options_.stream) {
    if (options_.final_usage) {
      open_event(json);
      ((add_key(json += "]", "usage") += usage_json(total_usage())) += "}") += kEventEnd;
    }
    json += kLastEvent;
    return json;
  }
  json += envelope_;
  for (std::size_t index = 0; index < choices_.size(); ++index)
    write_choice(index, json += index > 0 ? "," : "");
  add_key(json += "]", "usage") += usage_json(total_usage());
  extend_whole_reply(json);
  json += "}";
  return json;
}

std::string OpenAiEncoder::failure_events(const RequestError& error) {
  return fmt::format("{}{}{}{}", kEventStart, error_reply(ApiError(error)).body, kEventEnd, kLastEvent);
}

void OpenAiEncoder::open_event(TextBlocks& stream) const { (stream += kEventStart) += envelope_; }

void OpenAiEncoder::close_event(std::size_t index, TextBlocks& stream) const {
  if (options_.continuous_usage) {
    Usage usage = choices_[index].usage;
    if (!choices_[index].written) usage.generated_tokens = usage.reasoning_tokens = 0;
    add_key(stream, "usage") += usage_json(usage);
  }
  (stream += "}") += kEventEnd;
}

void OpenAiEncoder::write_choice(std::size_t index, TextBlocks& json) {
  Choice& choice = choices_[index];
  const bool is_first = !std::exchange(choice.written, true);
  held_bytes_ -= std::exchange(choice.held_bytes, 0);

  Json fields = {{"index", index}};
  // An ordered object copies its values whenever it grows.
  fields.get_ref<Json::object_t&>().reserve(4);
  take_text(index, is_first, fields);
  fields["finish_reason"] = choice.finish ? Json(choice.finish->name()) : Json();
  fields["stop_reason"] = choice.finish ? stop_reason_json(*choice.finish) : Json();
  add_key(json += open_object(fields), "logprobs");
  if (options_.logprobs) {
    take_logprobs(index, json);
  } else {
    json += "null";
  }
  add_token_ids(json, "token_ids", options_.token_ids, choice.tokens);
  choice.tokens.clear();
  if (is_first) extend_first_choice(index, json);
  json += "}";
}

std::size_t OpenAiEncoder::gather_prompt(std::size_t index, std::span<const ScoredToken> scored) {
  TextBlocks& elements = choices_[index].prompt_logprobs;
  if (options_.prompt_logprobs) {
    add_element(elements, nullptr);
    for (const ScoredToken& token : scored) add_element(elements, prompt_logprob_entry(token));
  }
  const PreparedPrompt& prompt = request_->prompt_of(index);
  return elements.size() + kTextCopies * prompt.text.size() +
         (options_.token_ids ? (kTokenIdBytes + 1) * prompt.tokens.size() : 0);
}

Json OpenAiEncoder::prompt_logprob_entry(const ScoredToken& scored) const {
  Json by_id = Json::object();
  const auto add_value = [&](TokenId token, float logprob, int rank) {
    by_id[std::to_string(token)] = {{"logprob", logprob_value(logprob)},
                                    {"rank", rank},
                                    {"decoded_token", token_label(tokenizer_, token)}};
  };
  add_value(scored.token, scored.logprob, scored.rank);
  int rank = 0;
  for (const TokenLogprob& other : best_alternatives(scored, *options_.prompt_logprobs))
    add_value(other.token, other.logprob, ++rank);
  return by_id;
}

void OpenAiEncoder::write_prompt_fields(std::size_t index, TextBlocks& json) {
  const PreparedPrompt& prompt = request_->prompt_of(index);
  add_token_ids(json, "prompt_token_ids", options_.token_ids, prompt.tokens);
  add_key(json, "prompt_logprobs");
  if (options_.prompt_logprobs) {
    take_array(json, "", choices_[index].prompt_logprobs);
  } else {
    json += "null";
  }
  if (options_.prompt_text) add_key(json, "prompt_text") += to_text(prompt.text);
}

Usage OpenAiEncoder::total_usage() const {
  Usage total{.prompt_tokens = request_->prompt_tokens()};
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    const Usage& usage = choices_[index].usage;
    total.generated_tokens += usage.generated_tokens;
    total.reasoning_tokens += usage.reasoning_tokens;
    // A prompt counts once, and its later samples may have found it cached by the first.
    if (index % request_->samples == 0) total.cached_tokens += usage.cached_tokens;
  }
  return total;
}

std::string OpenAiEncoder::usage_json(const Usage& usage) const {
  Json json = {{"prompt_tokens", usage.prompt_tokens},
               {"total_tokens", usage.prompt_tokens + usage.generated_tokens},
               {"completion_tokens", usage.generated_tokens},
               {"prompt_tokens_details",
                options_.cached_tokens ? Json{{"cached_tokens", usage.cached_tokens}} : Json()}};
  if (options_.reasoning_tokens)
    json["completion_tokens_details"]["reasoning_tokens"] = usage.reasoning_tokens;
  return to_text(json);
}

std::string OpenAiEncoder::label(TokenId token) const {
  return token_label(tokenizer_, token, options_.tokens_as_ids);
}

std::size_t add_element(TextBlocks& elements, const Json& element) {
  const std::size_t before = elements.size();
  if (!elements.empty()) elements += ",";
  return (elements += to_text(element)).size() - before;
}

void take_array(TextBlocks& json, std::string_view before, TextBlocks& elements) {
  ((json += before) += "[").splice(elements);
  json += "]";
}

}  // namespace moesaic
