#include "text/parsers/reply_delta.h"

#include <utility>

namespace moesaic {

void ReplyDelta::append(ReplyDelta later) {
  reasoning += later.reasoning;
  content += later.content;
  for (ToolCallDelta& call : later.tool_calls) {
    if (!tool_calls.empty() && tool_calls.back().index == call.index) {
      tool_calls.back().arguments += call.arguments;
      tool_calls.back().completes = call.completes;
    } else {
      tool_calls.push_back(std::move(call));
    }
  }
}

}  // namespace moesaic
