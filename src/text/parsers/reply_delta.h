#pragma once

#include <string>
#include <vector>

namespace moesaic {

struct ToolCallDelta {
  int index = 0;          // A reply's calls are numbered from 0.
  std::string name;       // The name is whole in a call's first delta, and empty in later ones.
  std::string arguments;  // a piece of JSON text
  // If true, the arguments end here as a JSON object. The arguments of a call that breaks off never get their
  // closing brace.
  bool completes = false;
  std::string id;  // The id comes with the name, if the model's format has ids.

  bool operator==(const ToolCallDelta&) const = default;
};

// A ReplyDelta is a piece of a reply, separated into its parts. All of a reply's deltas, appended, are the
// whole reply.
struct ReplyDelta {
  std::string reasoning;
  std::string content;
  std::vector<ToolCallDelta> tool_calls;  // at most one entry for each index

  void append(ReplyDelta later);

  bool operator==(const ReplyDelta&) const = default;
};

}  // namespace moesaic
