#include "server/responses/response_encoder.h"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api_error.h"
#include "server/json_text.h"
#include "server/openai/logprobs.h"

namespace moesaic {
namespace {

// Says how the events of an item's text are named. The list is in the order of OutputItem::Kind.
struct TextEvents {
  const char* stem;
  const char* done_key;
};
constexpr std::array<TextEvents, 4> kTextEvents{{{"response.reasoning_text", "text"},
                                                 {"response.output_text", "text"},
                                                 {"response.function_call_arguments", "arguments"},
                                                 {"response.custom_tool_call_input", "input"}}};

const TextEvents& text_events(const OutputItem& item) {
  return kTextEvents[static_cast<std::size_t>(item.kind())];
}

Json response_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.generated_tokens},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.generated_tokens}};
}

}  // namespace

ResponseEncoder::ResponseEncoder(std::shared_ptr<const PreparedRequest> request,
                                 std::shared_ptr<const ResponseOptions> options, const Tokenizer& tokenizer)
    : request_(std::move(request)),
      options_(std::move(options)),
      tokenizer_(tokenizer),
      status_(options_->stream ? Status::InProgress : Status::Queued),
      usage_{.prompt_tokens = request_->prompt_tokens()} {}

void ResponseEncoder::open(TextBlocks& stream) {
  const std::string response = body();
  for (const char* type : {"response.created", "response.in_progress"})
    send(stream, type, {}, "response", response);
}

void ResponseEncoder::add(std::size_t /*choice*/, const ChoiceOutput& output, TextBlocks& stream) {
  status_ = Status::InProgress;
  usage_ = output.usage;
  is_cut_ = output.finish() && output.finish()->reason != FinishReason::Stop;
  if (options_->logprobs && output.token) unplaced_.push_back(*output.token);
  for (const ReplyEvent& event : output.events) {
    if (const auto* start = std::get_if<BlockStart>(&event)) {
      start_item(*start, stream);
    } else if (const auto* delta = std::get_if<BlockDelta>(&event)) {
      add_delta(delta->text, stream);
    } else if (const auto* end = std::get_if<BlockEnd>(&event)) {
      const bool is_cut_here = is_cut_ && &event + 1 == &output.events.back();
      end_item(end->kind == BlockKind::ToolCall ? !end->broke_off : !is_cut_here, stream);
    }
  }
}

void ResponseEncoder::start_item(const BlockStart& start, TextBlocks& stream) {
  if (start.kind == BlockKind::Reasoning && !options_->reasoning) return;
  const OutputItem& item = item_.emplace(start, options_->tools, request_->id, item_count_);
  if (!options_->stream) return;
  send(stream, "response.output_item.added", {{"output_index", item_count_}}, "item",
       item.json("in_progress"));
  if (!item.is_call()) send(stream, "response.content_part.added", item_place(), "part", item.part_json());
}

void ResponseEncoder::add_delta(std::string_view text, TextBlocks& stream) {
  const bool is_message = item_ && item_->kind() == OutputItem::Kind::Message;
  const std::string logprobs = is_message ? take_logprobs(text) : "";
  if (!item_) return;
  item_->add(text, logprobs);
  // A custom tool's input is known only once its JSON is whole.
  if (!options_->stream || item_->kind() == OutputItem::Kind::CustomCall) return;
  Json fields = item_place();
  fields["delta"] = text;
  send(stream, std::string(text_events(*item_).stem) + ".delta", fields, is_message ? "logprobs" : "",
       '[' + logprobs + ']');
}

// Tokens may have been held back since they could have begun a marker. Those before a message's first text
// belong to other items or to markers, so only the last few that spell that text are its own.
std::string ResponseEncoder::take_logprobs(std::string_view text) {
  const std::vector<ScoredToken> tokens = std::exchange(unplaced_, {});
  std::size_t first = item_->text().empty() ? tokens.size() : 0;
  // A token that brings no new bytes may still end a hold, so the search allows for a few.
  constexpr std::size_t kSpareBytes = 256;
  for (std::string spelled;
       first > 0 && spelled.find(text) == spelled.npos && spelled.size() < text.size() + kSpareBytes;)
    spelled.insert(0, tokenizer_.bytes(tokens[--first].token));
  std::string elements;
  for (std::size_t i = first; i < tokens.size(); ++i) {
    (elements += i > first ? "," : "") +=
        to_text(logprob_entry(tokenizer_, tokens[i], *options_->logprobs, options_->tokens_as_ids));
  }
  return elements;
}

void ResponseEncoder::end_item(bool is_whole, TextBlocks& stream) {
  if (!item_) return;
  if (item_->is_call() && item_->text().empty() && is_whole) add_delta("{}", stream);
  if (item_->kind() == OutputItem::Kind::CustomCall) item_->unwrap_input();
  const std::string json = item_->json(is_whole ? "completed" : "incomplete");
  if (options_->stream) {
    const auto& [stem, done_key] = text_events(*item_);
    const bool is_message = item_->kind() == OutputItem::Kind::Message;
    if (item_->kind() == OutputItem::Kind::CustomCall)
      send(stream, std::string(stem) + ".delta", item_place(), "delta", to_text(item_->text()));
    Json fields = item_place();
    fields[done_key] = item_->text();
    send(stream, std::string(stem) + ".done", fields, is_message ? "logprobs" : "", item_->logprobs_json());
    if (!item_->is_call())
      send(stream, "response.content_part.done", item_place(), "part", item_->part_json());
    send(stream, "response.output_item.done", {{"output_index", item_count_}}, "item", json);
  }
  (items_ += item_count_ > 0 ? "," : "") += json;
  ++item_count_;
  item_.reset();
}

std::size_t ResponseEncoder::held_bytes() const {
  const std::size_t token_bytes = sizeof(ScoredToken) + options_->logprobs.value_or(0) * sizeof(TokenLogprob);
  // The last events of a stream repeat an item four times.
  return (options_->stream ? 4 : 1) * (items_.size() + (item_ ? item_->bytes() : 0)) +
         token_bytes * unplaced_.size();
}

TextBlocks ResponseEncoder::finish() {
  TextBlocks reply;
  end(is_cut_ ? Status::Incomplete : Status::Completed,
      is_cut_ ? "response.incomplete" : "response.completed", reply);
  if (!options_->stream) reply += body();
  return reply;
}

// OpenAI's clients raise an exception only for an event that has the key `error`.
std::string ResponseEncoder::failure_events(const RequestError& error) {
  const ApiError refusal(error);
  const char* const code = refusal.status() < 500 ? "invalid_prompt" : "server_error";
  error_ = to_text({{"code", code}, {"message", error.what()}});
  TextBlocks stream;
  end_item(false, stream);
  const Json param = refusal.param().empty() ? Json() : Json(refusal.param());
  send(stream, "error", {{"code", code}, {"message", error.what()}, {"param", param}}, "error", error_);
  end(Status::Failed, "response.failed", stream);
  return stream.take_joined();
}

// The API has no event of its own for this end.
std::string ResponseEncoder::cancel() {
  TextBlocks stream;
  end_item(false, stream);
  end(Status::Cancelled, "response.incomplete", stream);
  return stream.take_joined();
}

void ResponseEncoder::end(Status status, const char* event, TextBlocks& stream) {
  status_ = status;
  ended_ = std::time(nullptr);
  if (options_->stream) send(stream, event, {}, "response", body());
}

std::string ResponseEncoder::output() const {
  if (!item_) return '[' + items_ + ']';
  return fmt::format("[{}{}{}]", items_, item_count_ > 0 ? "," : "", item_->json("in_progress"));
}

std::string ResponseEncoder::body() const {
  constexpr std::array kStatusNames{"queued",     "in_progress", "completed",
                                    "incomplete", "failed",      "cancelled"};
  const Json fields = {
      {"id", request_->id},
      {"object", "response"},
      {"created_at", created_},
      {"completed_at", status_ == Status::Completed ? Json(ended_) : Json()},
      {"status", kStatusNames[static_cast<std::size_t>(status_)]},
      {"incomplete_details", status_ == Status::Incomplete ? Json{{"reason", "max_output_tokens"}} : Json()},
      {"model", options_->model_name},
      {"usage", status_ > Status::InProgress ? response_usage(usage_) : Json()}};
  // fmt writes a float with the fewest digits that identify it, so 0.7 comes back as 0.7.
  const Request& common = request_->common;
  return fmt::format(
      R"({},"error":{},"output":{},"temperature":{},"top_p":{},"presence_penalty":{},"frequency_penalty":{},{}}})",
      open_object(fields), error_, output(), common.sampling.temperature, common.sampling.top_p,
      common.penalties.presence, common.penalties.frequency, options_->echo);
}

void ResponseEncoder::send(TextBlocks& stream, const std::string& type, const Json& fields,
                           std::string_view key, std::string_view value) {
  Json event = {{"type", type}, {"sequence_number", events_++}};
  if (fields.is_object()) event.update(fields);
  add_named_event(stream, type, key.empty() ? to_text(event) : with_member(event, key, value));
}

Json ResponseEncoder::item_place() const {
  Json place = {{"item_id", item_->id()}, {"output_index", item_count_}};
  if (!item_->is_call()) place["content_index"] = 0;
  return place;
}

}  // namespace moesaic
