#include "server/anthropic/message_encoder.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/text.h"
#include "server/anthropic/anthropic_error.h"
#include "server/json_text.h"

namespace moesaic {
namespace {

void add_message_event(TextBlocks& stream, const char* type, const Json& fields) {
  Json event = {{"type", type}};
  event.update(fields);
  add_named_event(stream, type, to_text(event));
}

// A call's block lacks its `input`.
Json content_block(const BlockStart& start, std::string_view text, std::string_view signature) {
  switch (start.kind) {
    case BlockKind::Reasoning: return {{"type", "thinking"}, {"thinking", text}, {"signature", signature}};
    case BlockKind::ToolCall: return {{"type", "tool_use"}, {"id", start.call_id}, {"name", start.call_name}};
    case BlockKind::Text: break;
  }
  return {{"type", "text"}, {"text", text}};
}

// Clients drop a thinking block that has no signature. None is checked when the block comes back.
constexpr std::string_view kThinkingSignature = "unsigned";

}  // namespace

MessageEncoder::MessageEncoder(std::shared_ptr<const PreparedRequest> request, MessageOptions options)
    : request_(std::move(request)),
      options_(std::move(options)),
      usage_{.prompt_tokens = request_->prompt_tokens()} {}

void MessageEncoder::open(TextBlocks& stream) {
  Json message = envelope();
  message.update({{"stop_reason", nullptr}, {"stop_sequence", nullptr}, {"content", Json::array()}});
  add_message_event(stream, "message_start", {{"message", std::move(message)}});
}

void MessageEncoder::add(std::size_t /*choice*/, const ChoiceOutput& output, TextBlocks& stream) {
  usage_ = output.usage;
  for (const ReplyEvent& event : output.events) {
    if (const auto* start = std::get_if<BlockStart>(&event)) {
      block_ = *start;
      if (sends_as_it_comes(block_.kind)) send_start(block_, stream);
    } else if (const auto* delta = std::get_if<BlockDelta>(&event)) {
      if (sends_as_it_comes(block_.kind)) {
        send_delta(block_.kind, delta->text, stream);
      } else {
        text_ += delta->text;
      }
    } else if (const auto* end = std::get_if<BlockEnd>(&event)) {
      end_block(end->broke_off, stream);
    } else {
      finish_ = std::get<Finish>(event);
    }
  }
}

bool MessageEncoder::sends_as_it_comes(BlockKind kind) const {
  return options_.stream && (kind != BlockKind::ToolCall || options_.streams_calls);
}

void MessageEncoder::end_block(bool broke_off, TextBlocks& stream) {
  const std::string text = std::exchange(text_, {});
  const bool is_call = block_.kind == BlockKind::ToolCall;
  if (sends_as_it_comes(block_.kind)) {
    has_call_ |= is_call && !broke_off;
    return send_stop(block_.kind, stream);
  }
  if (!is_call) return write_block(block_, text, stream);
  const std::string_view input = trim(text).empty() && !broke_off ? "{}" : trim(text);
  // A call's input must be an object. Anything else is text, so that it is neither lost nor run.
  const bool is_whole = !broke_off && input.starts_with('{') && Json::accept(input);
  has_call_ |= is_whole;
  write_block(is_whole ? block_ : BlockStart{.kind = BlockKind::Text}, input, stream);
}

void MessageEncoder::write_block(const BlockStart& start, std::string_view text, TextBlocks& stream) {
  if (options_.stream) {
    send_start(start, stream);
    send_delta(start.kind, text, stream);
    return send_stop(start.kind, stream);
  }
  const Json block = content_block(start, text, kThinkingSignature);
  content_ += blocks_++ > 0 ? "," : "";
  content_ += start.kind == BlockKind::ToolCall ? with_member(block, "input", text) : to_text(block);
}

void MessageEncoder::send_start(const BlockStart& start, TextBlocks& stream) const {
  Json block = content_block(start, "", "");
  if (start.kind == BlockKind::ToolCall) block["input"] = Json::object();
  add_message_event(stream, "content_block_start", {{"index", blocks_}, {"content_block", std::move(block)}});
}

void MessageEncoder::send_delta(BlockKind kind, std::string_view text, TextBlocks& stream) const {
  const Json delta = kind == BlockKind::Text ? Json{{"type", "text_delta"}, {"text", text}}
                     : kind == BlockKind::Reasoning
                         ? Json{{"type", "thinking_delta"}, {"thinking", text}}
                         : Json{{"type", "input_json_delta"}, {"partial_json", text}};
  add_message_event(stream, "content_block_delta", {{"index", blocks_}, {"delta", delta}});
}

void MessageEncoder::send_stop(BlockKind kind, TextBlocks& stream) {
  if (kind == BlockKind::Reasoning) {
    const Json delta = {{"type", "signature_delta"}, {"signature", kThinkingSignature}};
    add_message_event(stream, "content_block_delta", {{"index", blocks_}, {"delta", delta}});
  }
  add_message_event(stream, "content_block_stop", {{"index", blocks_++}});
}

TextBlocks MessageEncoder::finish() {
  TextBlocks reply;
  // Clients read `content[0]` without a check.
  if (blocks_ == 0 && options_.max_tokens > 0) write_block({.kind = BlockKind::Text}, "", reply);
  if (options_.stream) {
    add_message_event(reply, "message_delta", {{"delta", stop_fields()}, {"usage", usage_json()}});
    add_message_event(reply, "message_stop", Json::object());
    return reply;
  }
  Json message = envelope();
  message.update(stop_fields());
  ((reply += open_object(message)) += R"(,"content":[)").splice(content_);
  reply += "]}";
  return reply;
}

std::string MessageEncoder::failure_events(const RequestError& error) {
  TextBlocks stream;
  add_named_event(stream, "error", anthropic_error_reply(ApiError(error)).body);
  return stream.take_joined();
}

Json MessageEncoder::envelope() const {
  return {{"id", request_->id},
          {"type", "message"},
          {"role", "assistant"},
          {"model", options_.model_name},
          {"usage", usage_json()}};
}

Json MessageEncoder::stop_fields() const {
  const auto* const sequence = std::get_if<std::string>(&finish_.stop_reason);
  const auto generated = static_cast<int>(usage_.generated_tokens);
  const bool fills_context = static_cast<int>(usage_.prompt_tokens) + generated >= options_.max_model_len;
  const auto because = [](const char* reason, const Json& stop = nullptr) -> Json {
    return {{"stop_reason", reason}, {"stop_sequence", stop}};
  };
  if (finish_.reason != FinishReason::Stop)
    return because(fills_context && generated < options_.max_tokens ? "model_context_window_exceeded"
                                                                    : "max_tokens");
  if (has_call_) return because("tool_use");
  return sequence ? because("stop_sequence", *sequence) : because("end_turn");
}

// Anthropic's three counts of input add up to the prompt. Caching costs nothing here, so nothing counts as
// written to the cache.
Json MessageEncoder::usage_json() const {
  return {{"input_tokens", usage_.prompt_tokens - usage_.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage_.cached_tokens},
          {"output_tokens", usage_.generated_tokens},
          {"output_tokens_details", {{"thinking_tokens", usage_.reasoning_tokens}}}};
}

}  // namespace moesaic
