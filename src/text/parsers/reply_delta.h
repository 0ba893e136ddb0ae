#pragma once

#include <string>
#include <vector>

namespace moesaic {

struct ToolCallDelta {
  int index = 0;          // counts the reply's calls from 0
  std::string name;       // whole in a call's first delta, and empty in later ones
  std::string arguments;  // a piece of JSON text
  // The arguments end here, as a JSON object. Those of a call that breaks off never get their closing brace.
  bool completes = false;
  std::string id;  // This comes with the name, if the model's format has ids.

  bool operator==(const ToolCallDelta&) const = default;
};

// A stretch of a reply, sorted into its parts. All of a reply's deltas, appended, are the whole reply.
struct ReplyDelta {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallDelta> tool_calls;  // at most one entry for each index

  void append(ReplyDelta later);

  bool operator==(const ReplyDelta&) const = default;
};

}  // namespace moesaic
