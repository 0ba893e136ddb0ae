#pragma once

#include <string>
#include <vector>

namespace moesaic {

struct Tool {
  std::string name;
  std::string parameters;  // a JSON schema, as text; empty if the function takes none
};

enum class ToolChoice {
  None,
  Auto,      // calls are sought in the model's own format
  Required,  // the answer is held to a JSON array of calls
  Named,     // the answer is held to the arguments of the only tool listed
};

// What a request says about tools.
struct ToolUse {
  ToolChoice choice = ToolChoice::None;
  std::vector<Tool> tools;
  bool parallel_calls = true;  // false keeps only the first call
};

}  // namespace moesaic
