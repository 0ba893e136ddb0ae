#include "text/parsers/call_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace moesaic {

using namespace scanning;

Match CallInput::sees(std::span<const std::string_view> markers) const {
  Match best = Match::No;
  for (const std::string_view marker : markers) best = std::max(best, match_start(rest(), marker));
  return best == Match::Maybe && ending ? Match::No : best;
}

CallOutput::CallOutput(ToolUse use) : use_(std::move(use)) {
  for (const Tool& tool : use_.tools) tools_.emplace(tool.name, KnownTool{tool.parameters});
}

bool CallOutput::may_be_name(std::string_view name) const {
  return knows(name) || (!name.empty() && name.find_first_of("\r\n<>{}\"`") == std::string_view::npos);
}

ParameterTypes& CallOutput::types_of(std::string_view name) {
  const auto found = tools_.find(name);
  KnownTool& tool = found == tools_.end() ? unknown_tool_ : found->second;
  if (!tool.types) tool.types = std::make_unique<ParameterTypes>(tool.parameters);
  return *tool.types;
}

void CallOutput::open(std::string_view name, std::string_view id) {
  is_open_ = true;
  if (is_dropped()) return;
  delta_.tool_calls.push_back({.index = calls_,
                               .name = std::string(name),
                               .id = id.empty() ? numbered_call_id(use_, name, calls_) : std::string(id)});
  ++calls_;
}

void CallOutput::write(std::string_view arguments) {
  if (!is_dropped() && !arguments.empty()) current().arguments += arguments;
}

void CallOutput::complete() {
  write("}");
  if (!is_dropped()) current().completes = true;
  has_complete_call_ = true;
  is_open_ = false;
}

void CallOutput::break_off() {
  if (is_waiting()) {
    delta_.tool_calls.pop_back();
    --calls_;
  }
  is_open_ = false;
}

ReplyDelta CallOutput::take_delta() {
  ReplyDelta taken = std::exchange(delta_, {});
  if (is_waiting()) {
    delta_.tool_calls.push_back(std::move(taken.tool_calls.back()));
    taken.tool_calls.pop_back();
  }
  return taken;
}

ToolCallDelta& CallOutput::current() {
  if (delta_.tool_calls.empty()) delta_.tool_calls.push_back({.index = calls_ - 1});
  return delta_.tool_calls.back();
}

std::string numbered_call_id(const ToolUse& use, std::string_view name, int index) {
  if (!use.format || kCallFormats[*use.format].syntax != CallSyntax::IdThenJson) return {};
  return fmt::format("{}{}:{}", kCallIdPrefix, name, use.earlier_calls + index);
}

}  // namespace moesaic
