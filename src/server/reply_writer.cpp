#include "server/reply_writer.h"

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "server/logprob_writer.h"
#include "server/plain_replies.h"
#include "server/random_id.h"

namespace moesaic {
namespace {

constexpr std::string_view kDoneEvent = "data: [DONE]\n\n";

std::string event(std::string_view json) { return fmt::format("data: {}\n\n", json); }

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

Json token_ids(std::span<const SampledToken> tokens) {
  Json ids = Json::array();
  for (const SampledToken& sampled : tokens) ids.push_back(sampled.token);
  return ids;
}

// Clients join the strings of a call's deltas, so its id and name are sent once.
Json tool_call(const ToolCallDelta& call, bool streamed) {
  Json result = Json::object();
  if (streamed) result["index"] = call.index;
  if (!call.name.empty()) {
    result["id"] = "chatcmpl-tool-" + random_id();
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

// An ordered object copies its values whenever it grows, and logprobs can be large.
void make_room(Json& object) {
  constexpr std::size_t kMostKeys = 8;
  object.get_ref<Json::object_t&>().reserve(kMostKeys);
}

Json array_of(Json element) {
  Json array = Json::array();
  array.push_back(std::move(element));
  return array;
}

}  // namespace

ReplyWriter::ReplyWriter(const GenerationRequest& request, const Tokenizer& tokenizer, std::string model_name)
    : request_(request),
      tokenizer_(tokenizer),
      model_name_(std::move(model_name)),
      created_(std::time(nullptr)),
      progress_(request.choice_count()) {}

std::string ReplyWriter::whole(std::span<const ChoiceOutput> outputs) {
  Json choices = Json::array();
  for (std::size_t choice = 0; choice < outputs.size(); ++choice) {
    choices.push_back(next_choice(choice, outputs[choice]));
  }
  Json reply = envelope(std::move(choices));
  reply["usage"] = total_usage();
  if (request_.endpoint == Endpoint::Chat) add_prompt_fields(reply, 0, outputs.front());
  return to_text(reply);
}

std::string ReplyWriter::events(std::size_t choice, const ChoiceOutput& output) {
  std::string text;
  if (request_.endpoint == Endpoint::Chat && !progress_[choice].started) {
    const Json delta = {{"role", request_.reply.role}, {"content", request_.prompt_of(choice).echo}};
    Json opening = envelope(
        array_of({{"index", choice}, {"delta", delta}, {"logprobs", nullptr}, {"finish_reason", nullptr}}));
    if (std::ranges::none_of(progress_, &Progress::started)) add_prompt_fields(opening, choice, output);
    text = choice_event(std::move(opening), choice);
  }
  return text + choice_event(envelope(array_of(next_choice(choice, output))), choice);
}

std::string ReplyWriter::closing_events() const {
  if (!request_.reply.final_usage) return std::string(kDoneEvent);
  Json chunk = envelope(Json::array());
  chunk["usage"] = total_usage();
  return event(to_text(chunk)).append(kDoneEvent);
}

std::string ReplyWriter::failure_events(const ApiError& error) {
  return event(error_reply(error).body).append(kDoneEvent);
}

Json ReplyWriter::envelope(Json choices) const {
  const char* const chat_object = request_.reply.stream ? "chat.completion.chunk" : "chat.completion";
  Json reply = {{"id", request_.id},
                {"object", request_.endpoint == Endpoint::Chat ? chat_object : "text_completion"},
                {"created", created_},
                {"model", model_name_}};
  make_room(reply);
  reply["choices"] = std::move(choices);
  return reply;
}

Json ReplyWriter::next_choice(std::size_t choice, const ChoiceOutput& output) {
  const ReplyOptions& options = request_.reply;
  const LogprobWriter logprobs(tokenizer_, options);
  Progress& progress = progress_[choice];
  const bool first = !std::exchange(progress.started, true);
  progress.tokens += output.tokens.size();
  progress.cached_tokens = output.cached_tokens;

  Json result = {{"index", choice}};
  make_room(result);
  if (request_.endpoint == Endpoint::Chat) {
    progress.has_calls |= !output.parts->tool_calls.empty();
    result[options.stream ? "delta" : "message"] =
        options.stream ? delta(choice, *output.parts) : message(choice, *output.parts);
    result["logprobs"] = options.logprobs ? logprobs.chat(output.tokens) : Json();
  } else {
    const Prompt& prompt = request_.prompt_of(choice);
    const auto echoed = first && options.echo ? std::span(prompt.tokens) : std::span<const TokenId>();
    result["text"] = first ? prompt.echo + output.text : output.text;
    result["logprobs"] =
        options.logprobs ? logprobs.completion(echoed, output, progress.text_offset) : Json();
  }
  result["finish_reason"] =
      finish_reason(output, progress.has_calls && request_.tool_use.choice != ToolChoice::Named);
  result["stop_reason"] = stop_reason(output);
  result["token_ids"] = options.token_ids ? token_ids(output.tokens) : Json();
  if (request_.endpoint == Endpoint::Completions && first) add_prompt_fields(result, choice, output);
  return result;
}

Json ReplyWriter::message(std::size_t choice, ReplyDelta parts) const {
  const Prompt& prompt = request_.prompt_of(choice);
  parts.content.insert(0, prompt.echo);
  Json result = {{"role", request_.reply.role},
                 {"content", prompt.reasons || !parts.tool_calls.empty() ? Json() : Json("")},
                 {"reasoning", nullptr},
                 {"reasoning_content", nullptr}};
  add_parts(parts, request_.reply, result);
  return result;
}

// Some clients take any `content` for the end of reasoning, and others expect it in every delta of plain
// text.
Json ReplyWriter::delta(std::size_t choice, const ReplyDelta& parts) const {
  Json result = Json::object();
  if (!request_.prompt_of(choice).reasons && request_.tool_use.choice == ToolChoice::None)
    result["content"] = "";
  add_parts(parts, request_.reply, result);
  return result;
}

void ReplyWriter::add_prompt_fields(Json& target, std::size_t choice, const ChoiceOutput& output) const {
  const ReplyOptions& options = request_.reply;
  target["prompt_token_ids"] = options.token_ids ? Json(request_.prompt_of(choice).tokens) : Json();
  target["prompt_logprobs"] =
      options.prompt_logprobs ? LogprobWriter(tokenizer_, options).prompt(output.prompt_logprobs) : Json();
}

std::string ReplyWriter::choice_event(Json chunk, std::size_t choice) const {
  if (request_.reply.continuous_usage) {
    chunk["usage"] = usage(request_.prompt_of(choice).tokens.size(), progress_[choice].cached_tokens,
                           progress_[choice].tokens);
  }
  return event(to_text(chunk));
}

Json ReplyWriter::total_usage() const {
  std::size_t completion_tokens = 0;
  for (const Progress& progress : progress_) completion_tokens += progress.tokens;
  // A prompt counts once, and its later samples may have found it cached by the first.
  std::size_t cached_tokens = 0;
  for (std::size_t first = 0; first < progress_.size(); first += request_.samples) {
    cached_tokens += progress_[first].cached_tokens;
  }
  return usage(request_.prompt_tokens(), cached_tokens, completion_tokens);
}

Json ReplyWriter::usage(std::size_t prompt_tokens, std::size_t cached_tokens,
                        std::size_t completion_tokens) const {
  return {{"prompt_tokens", prompt_tokens},
          {"total_tokens", prompt_tokens + completion_tokens},
          {"completion_tokens", completion_tokens},
          {"prompt_tokens_details",
           request_.reply.cached_tokens ? Json{{"cached_tokens", cached_tokens}} : Json()}};
}

}  // namespace moesaic
