#include "server/openai/reply_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "generate/random_id.h"
#include "server/openai/plain_replies.h"

namespace moesaic {
namespace {

constexpr std::string_view kEventStart = "data: ";
constexpr std::string_view kEventEnd = "\n\n";

std::string event(std::string_view data) { return fmt::format("{}{}{}", kEventStart, data, kEventEnd); }

Json finish_reason(const ChoiceOutput& output, bool chose_calls) {
  if (!output.finish) return nullptr;
  if (output.finish == FinishReason::Stop) return chose_calls ? "tool_calls" : "stop";
  return output.finish == FinishReason::Length ? "length" : "abort";
}

Json stop_reason(const ChoiceOutput& output) {
  if (const auto* text = std::get_if<std::string>(&output.stop_reason)) return *text;
  if (const auto* token = std::get_if<TokenId>(&output.stop_reason)) return *token;
  return nullptr;
}

// The large values of a reply are written as text, into an object that has been left open.
std::string open_object(const Json& object) {
  std::string json = to_text(object);
  json.pop_back();
  return json;
}

TextBlocks& add_key(TextBlocks& json, std::string_view key) { return ((json += ",\"") += key) += "\":"; }

void add_token_ids(TextBlocks& json, std::string_view key, bool wanted, std::span<const TokenId> tokens) {
  add_key(json, key) += wanted ? fmt::format("[{}]", fmt::join(tokens, ",")) : "null";
}

// Clients join the strings of a call's deltas, so its id and name are sent once.
Json tool_call(const ToolCallDelta& call, bool streamed) {
  Json result = Json::object();
  if (streamed) result["index"] = call.index;
  if (!call.name.empty()) {
    result["id"] = call.id.empty() ? "chatcmpl-tool-" + random_id() : call.id;
    result["type"] = "function";
    result["function"]["name"] = call.name;
  }
  result["function"]["arguments"] = call.arguments;
  return result;
}

// Only what is there. Older clients read `reasoning_content`, and newer ones `reasoning`.
void add_parts(const ReplyDelta& parts, const ReplyOptions& options, Json& target) {
  if (!parts.content.empty()) target["content"] = parts.content;
  if (!parts.reasoning.empty() && options.reasoning) {
    target["reasoning"] = parts.reasoning;
    target["reasoning_content"] = parts.reasoning;
  }
  for (const ToolCallDelta& call : parts.tool_calls)
    target["tool_calls"].push_back(tool_call(call, options.stream));
}

std::string envelope_of(const GenerationRequest& request, std::string model_name) {
  const char* const chat_object = request.reply.stream ? "chat.completion.chunk" : "chat.completion";
  return open_object({{"id", request.id},
                      {"object", request.endpoint == Endpoint::Chat ? chat_object : "text_completion"},
                      {"created", std::time(nullptr)},
                      {"model", std::move(model_name)}}) +
         R"(,"choices":[)";
}

}  // namespace

ReplyWriter::ReplyWriter(const GenerationRequest& request, const Tokenizer& tokenizer, std::string model_name)
    : request_(request),
      envelope_(envelope_of(request, std::move(model_name))),
      choices_(request.choice_count(), {.logprobs = LogprobWriter(tokenizer, request)}) {}

void ReplyWriter::add(std::size_t index, ChoiceOutput output) {
  // These allow for a choice's keys and an id's digits, and for escapes and the two names of reasoning.
  constexpr std::size_t kChoiceBytes = 256;
  constexpr std::size_t kIdBytes = 8;
  constexpr std::size_t kTextCopies = 2;

  Choice& choice = choices_[index];
  const Prompt& prompt = request_.prompt_of(index);
  const bool chat = request_.endpoint == Endpoint::Chat;
  const std::size_t id_bytes = request_.reply.token_ids ? kIdBytes : 0;
  const std::size_t logprob_bytes = choice.logprobs.bytes();
  std::size_t bytes = kTextCopies * output.text.size() + id_bytes * output.tokens.size();
  if (!std::exchange(choice.has_output, true)) {
    bytes += kChoiceBytes + kTextCopies * prompt.echo.size();
    if (!chat || !prompt_owner_) {
      prompt_owner_ = index;
      choice.logprobs.add_prompt(prompt.tokens.front(), output.prompt_logprobs);
      bytes += kTextCopies * prompt.text.size() + id_bytes * prompt.tokens.size();
    }
  }
  choice.logprobs.add(output.tokens);
  bytes += choice.logprobs.bytes() - logprob_bytes;
  choice.bytes += bytes;
  gathered_bytes_ += bytes;

  for (const ScoredToken& sampled : output.tokens) choice.tokens.push_back(sampled.token);
  choice.generated.tokens += output.tokens.size();
  choice.generated.reasoning_tokens += output.reasoning_tokens;
  output.tokens.clear();
  output.prompt_logprobs.clear();
  if (chat) output.text.clear();  // Its parts hold the same.
  choice.output.append(std::move(output));
}

TextBlocks ReplyWriter::whole() {
  TextBlocks json;
  json += envelope_;
  for (std::size_t index = 0; index < choices_.size(); ++index)
    write_choice(index, json += index > 0 ? "," : "");
  add_key(json += "]", "usage") += to_text(total_usage());
  if (request_.endpoint == Endpoint::Chat) write_prompt_fields(*prompt_owner_, json);
  json += "}";
  return json;
}

void ReplyWriter::write_events(std::size_t index, TextBlocks& events) {
  const Choice& choice = choices_[index];
  if (choice.written && !choice.output.finish && choice.tokens.size() < request_.reply.stream_interval)
    return;
  if (request_.endpoint == Endpoint::Chat && !choice.written) write_opening_event(index, events);
  write_choice(index, (events += kEventStart) += envelope_);
  close_event(index, events += "]");
}

void ReplyWriter::write_opening_event(std::size_t index, TextBlocks& events) {
  const Json delta = {{"role", request_.reply.role}, {"content", request_.prompt_of(index).echo}};
  (events += kEventStart) += envelope_;
  events += to_text({{"index", index}, {"delta", delta}, {"logprobs", nullptr}, {"finish_reason", nullptr}});
  events += "]";
  if (index == prompt_owner_) write_prompt_fields(index, events);
  close_event(index, events);
}

void ReplyWriter::close_event(std::size_t index, TextBlocks& events) const {
  if (const Choice& choice = choices_[index]; request_.reply.continuous_usage) {
    add_key(events, "usage") +=
        to_text(usage(request_.prompt_of(index).tokens.size(), choice.output.cached_tokens,
                      choice.written ? choice.generated : Generated()));
  }
  (events += "}") += kEventEnd;
}

std::string ReplyWriter::closing_events() const {
  if (!request_.reply.final_usage) return event("[DONE]");
  return event(fmt::format(R"({}],"usage":{}}})", envelope_, to_text(total_usage()))) + event("[DONE]");
}

std::string ReplyWriter::failure_events(const ApiError& error) {
  return event(error_reply(error).body) + event("[DONE]");
}

void ReplyWriter::write_choice(std::size_t index, TextBlocks& json) {
  const ReplyOptions& options = request_.reply;
  Choice& choice = choices_[index];
  const bool first = !std::exchange(choice.written, true);
  ChoiceOutput output = std::exchange(choice.output, {.cached_tokens = choice.output.cached_tokens});
  gathered_bytes_ -= std::exchange(choice.bytes, 0);

  Json fields = {{"index", index}};
  // An ordered object copies its values whenever it grows.
  fields.get_ref<Json::object_t&>().reserve(4);
  if (request_.endpoint == Endpoint::Chat) {
    choice.has_calls |= std::ranges::any_of(output.parts->tool_calls, &ToolCallDelta::completes);
    fields[options.stream ? "delta" : "message"] =
        options.stream ? delta(index, *output.parts) : message(index, std::move(*output.parts));
  } else {
    fields["text"] = first ? request_.prompt_of(index).echo + output.text : std::move(output.text);
  }
  fields["finish_reason"] =
      finish_reason(output, choice.has_calls && request_.tool_use.choice != ToolChoice::Named);
  fields["stop_reason"] = stop_reason(output);
  json += open_object(fields);
  choice.logprobs.take_logprobs(add_key(json, "logprobs"));
  add_token_ids(json, "token_ids", options.token_ids, choice.tokens);
  choice.tokens.clear();
  if (request_.endpoint == Endpoint::Completions && first) write_prompt_fields(index, json);
  json += "}";
}

void ReplyWriter::write_prompt_fields(std::size_t index, TextBlocks& json) {
  const Prompt& prompt = request_.prompt_of(index);
  add_token_ids(json, "prompt_token_ids", request_.reply.token_ids, prompt.tokens);
  choices_[index].logprobs.take_prompt_logprobs(add_key(json, "prompt_logprobs"));
  if (request_.reply.prompt_text) add_key(json, "prompt_text") += to_text(prompt.text);
}

Json ReplyWriter::message(std::size_t choice, ReplyDelta parts) const {
  const Prompt& prompt = request_.prompt_of(choice);
  parts.content.insert(0, prompt.echo);
  Json result = {
      {"role", request_.reply.role},
      {"content", prompt.reasoning != Reasoning::None || !parts.tool_calls.empty() ? Json() : Json("")},
      {"reasoning", nullptr},
      {"reasoning_content", nullptr}};
  add_parts(parts, request_.reply, result);
  return result;
}

// Some clients take any `content` for the end of reasoning, and others expect it in every delta of plain
// text.
Json ReplyWriter::delta(std::size_t choice, const ReplyDelta& parts) const {
  Json result = Json::object();
  if (request_.prompt_of(choice).reasoning == Reasoning::None && request_.tool_use.choice == ToolChoice::None)
    result["content"] = "";
  add_parts(parts, request_.reply, result);
  return result;
}

Json ReplyWriter::total_usage() const {
  Generated generated;
  for (const Choice& choice : choices_) {
    generated.tokens += choice.generated.tokens;
    generated.reasoning_tokens += choice.generated.reasoning_tokens;
  }
  // A prompt counts once, and its later samples may have found it cached by the first.
  std::size_t cached_tokens = 0;
  for (std::size_t first = 0; first < choices_.size(); first += request_.samples) {
    cached_tokens += choices_[first].output.cached_tokens;
  }
  return usage(request_.prompt_tokens(), cached_tokens, generated);
}

Json ReplyWriter::usage(std::size_t prompt_tokens, std::size_t cached_tokens,
                        const Generated& generated) const {
  Json result = {{"prompt_tokens", prompt_tokens},
                 {"total_tokens", prompt_tokens + generated.tokens},
                 {"completion_tokens", generated.tokens},
                 {"prompt_tokens_details",
                  request_.reply.cached_tokens ? Json{{"cached_tokens", cached_tokens}} : Json()}};
  if (request_.reply.reasoning_tokens)
    result["completion_tokens_details"]["reasoning_tokens"] = generated.reasoning_tokens;
  return result;
}

}  // namespace moesaic
