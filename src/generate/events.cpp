#include "generate/events.h"

#include <fmt/core.h>

#include <random>

namespace moesaic {

const char* Finish::name() const {
  if (reason == FinishReason::Stop) return chose_tools ? "tool_calls" : "stop";
  return reason == FinishReason::Length ? "length" : "abort";
}

void BlockSequencer::add_text(BlockKind kind, std::string text, std::vector<ReplyEvent>& events) {
  if (text.empty()) return;
  if (open_ != kind) {
    end_block(events);
    events.emplace_back(BlockStart{.kind = kind});
    open_ = kind;
  }
  if (BlockDelta* const last = events.empty() ? nullptr : std::get_if<BlockDelta>(&events.back())) {
    last->text += text;
  } else {
    events.emplace_back(BlockDelta{kind, std::move(text)});
  }
}

// A delta does not order its parts. The rest of the open call must come first, and text precedes a new call.
void BlockSequencer::add_answer(ReplyDelta delta, std::vector<ReplyEvent>& events) {
  add_text(BlockKind::Reasoning, std::move(delta.reasoning), events);
  auto call = delta.tool_calls.begin();
  if (call != delta.tool_calls.end() && call->name.empty()) add_call(std::move(*call++), events);
  add_text(BlockKind::Text, std::move(delta.content), events);
  for (; call != delta.tool_calls.end(); ++call) add_call(std::move(*call), events);
}

void BlockSequencer::add_call(ToolCallDelta call, std::vector<ReplyEvent>& events) {
  if (!call.name.empty()) {
    end_block(events);
    events.emplace_back(BlockStart{.kind = BlockKind::ToolCall,
                                   .call_id = call.id.empty() ? new_call_id() : call.id,
                                   .call_name = std::move(call.name)});
    open_ = BlockKind::ToolCall;
  }
  add_text(BlockKind::ToolCall, std::move(call.arguments), events);
  if (!call.completes) return;
  has_complete_call_ = true;
  end_block(events, false);
}

std::string BlockSequencer::new_call_id() const {
  return short_call_ids_ ? random_id().substr(0, 9) : "chatcmpl-tool-" + random_id();
}

void BlockSequencer::end_block(std::vector<ReplyEvent>& events, bool broke_off) {
  if (!open_) return;
  events.emplace_back(BlockEnd{*open_, broke_off && open_ == BlockKind::ToolCall});
  open_.reset();
}

void BlockJoiner::add(std::span<const ReplyEvent> events) {
  for (const ReplyEvent& event : events) {
    if (const auto* start = std::get_if<BlockStart>(&event); start && start->kind == BlockKind::ToolCall) {
      joined_.tool_calls.push_back({.index = calls_++, .name = start->call_name, .id = start->call_id});
    } else if (const auto* delta = std::get_if<BlockDelta>(&event)) {
      switch (delta->kind) {
        case BlockKind::Reasoning: joined_.reasoning += delta->text; break;
        case BlockKind::Text: joined_.content += delta->text; break;
        case BlockKind::ToolCall: open_call().arguments += delta->text; break;
      }
    }
  }
}

ToolCallDelta& BlockJoiner::open_call() {
  if (joined_.tool_calls.empty()) joined_.tool_calls.push_back({.index = calls_ - 1});
  return joined_.tool_calls.back();
}

std::string random_id() {
  thread_local std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace moesaic
