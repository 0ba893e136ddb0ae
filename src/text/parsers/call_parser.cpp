#include "text/parsers/call_parser.h"

#include <algorithm>
#include <utility>

#include "text/parsers/call_syntax.h"
#include "text/parsers/scanning.h"

namespace moesaic {

using namespace scanning;

CallParser::CallParser(const CallFormat& format, ToolUse tool_use)
    : format_(format),
      tool_use_(std::move(tool_use)),
      place_(format.open.empty() ? Place::Block : Place::Text) {}

ReplyDelta CallParser::push(std::string_view text) {
  ReplyDelta delta;
  for (const char next : text) {
    switch (place_) {
      case Place::Text: push_text(next, delta); break;
      case Place::Block: push_block(next, delta); break;
      case Place::AfterBadBlock: delta.content += next; break;
    }
  }
  if (place_ == Place::Text) {
    release_text(
        std::max({unfinished_marker(held_, format_.open), unfinished_marker(held_, format_.section_open),
                  unfinished_marker(held_, format_.section_close)}),
        delta);
  }
  return delta;
}

ReplyDelta CallParser::finish() {
  ReplyDelta delta;
  if (place_ == Place::Block) end_block(held_.size(), delta);  // models often stop short of the last marker
  release_text(0, delta);
  if (calls_ == 0) delta.content += std::exchange(spaces_, {});
  return delta;
}

void CallParser::push_text(char next, ReplyDelta& delta) {
  held_ += next;
  const auto just_ended = [&](std::string_view marker) { return !marker.empty() && held_.ends_with(marker); };
  for (const std::string_view opener : {format_.open, format_.section_open}) {
    if (!just_ended(opener)) continue;
    release_text(opener.size(), delta);
    place_ = Place::Block;
    return;
  }
  if (calls_ > 0 && just_ended(format_.section_close)) {
    release_text(format_.section_close.size(), delta);
    held_.clear();
  }
}

void CallParser::push_block(char next, ReplyDelta& delta) {
  held_ += next;
  if (next == '"' && !escaped_) in_string_ = !in_string_;
  escaped_ = in_string_ && !escaped_ && next == '\\';

  std::string_view block = held_;
  if (format_.close.empty() || !take_suffix(block, format_.close)) return;
  const bool is_in_value =
      format_.syntax == CallSyntax::Xml ? !trim_end(block).ends_with(kXmlFunctionEnd) : in_string_;
  if (!is_in_value) end_block(block.size(), delta);
}

void CallParser::release_text(std::size_t kept, ReplyDelta& delta) {
  const std::string_view text = std::string_view(held_).substr(0, held_.size() - kept);
  only_spaces_ = only_spaces_ && trim_start(text).empty();
  if (only_spaces_) {
    spaces_ += text;
  } else {
    delta.content.append(std::exchange(spaces_, {})).append(text);
  }
  held_.erase(0, text.size());
}

void CallParser::end_block(std::size_t body_end, ReplyDelta& delta) {
  std::string_view body = std::string_view(held_).substr(0, body_end);
  if (take_prefix(body, format_.section_open)) body = trim_start(body);
  std::vector<ToolCallDelta> calls;
  if (take_prefix(body, format_.open)) calls = parse_calls(format_.syntax, body, tool_use_.tools);
  if (calls.empty()) {
    release_text(0, delta);
    place_ = Place::AfterBadBlock;
    return;
  }

  for (ToolCallDelta& call : calls) {
    call.index = calls_++;
    if (tool_use_.parallel_calls || call.index == 0) delta.tool_calls.push_back(std::move(call));
  }
  held_.clear();
  spaces_.clear();
  only_spaces_ = true;
  place_ = Place::Text;
}

}  // namespace moesaic
