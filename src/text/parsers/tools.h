#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace moesaic {

struct Tool {
  std::string name;
  std::string parameters;  // a JSON schema, as text; empty if the function takes none
  bool strict = false;     // A grammar holds its arguments to the schema under ToolChoice::Auto too.
};

enum class ToolChoice {
  None,
  Auto,      // calls are sought in the model's own format
  Required,  // the answer is held to calls, in that format or as a JSON array
  Named,     // the answer is held to the arguments of the only tool listed
};

// Where a grammar lets calls stand. The parser then takes nothing for a call that the grammar did not hold.
enum class CallGrammar {
  None,
  AmongText,
  Alone,  // The answer is calls from its start, or else has none.
};

// What a request says about tools.
struct ToolUse {
  ToolChoice choice = ToolChoice::None;
  std::vector<Tool> tools;
  bool parallel_calls = true;  // false keeps only the first call
  CallGrammar grammar = CallGrammar::None;
  std::optional<std::size_t> format;  // This is the model's entry in kCallFormats, if there is a tool parser.
  std::size_t earlier_calls = 0;      // Some models number their calls through the whole conversation.
  bool streams =
      true;  // If this is false, a call waits until it is whole, and one that breaks off is content.
  std::string
      reasoning_end;  // If the reply reasons, the model may put off this marker until after its calls.
};

}  // namespace moesaic
