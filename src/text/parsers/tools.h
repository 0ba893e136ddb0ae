#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace moesaic {

struct Tool {
  std::string name;
  std::string parameters;  // This is a JSON schema as text, or empty if the function takes no arguments.
  bool strict = false;     // If true, a grammar enforces the schema under ToolChoice::Auto too.
};

enum class ToolChoice {
  None,
  Auto,      // The parser looks for calls in the model's own format.
  Required,  // The answer must be calls, in the model's format or as a JSON array.
  Named,     // The answer must be the arguments of the only tool listed.
};

// CallGrammar says where a grammar allows calls. The parser then accepts only the calls that the grammar
// enforced.
enum class CallGrammar {
  None,
  AmongText,
  Alone,  // The answer is calls from its start, or else has none.
};

// ToolUse is what a request says about tools.
struct ToolUse {
  ToolChoice choice = ToolChoice::None;
  std::vector<Tool> tools;
  bool parallel_calls = true;  // If false, only the first call is kept.
  CallGrammar grammar = CallGrammar::None;
  std::optional<std::size_t> format;  // This indexes kCallFormats, if there is a tool parser.
  std::size_t earlier_calls = 0;      // Some models number their calls through the whole conversation.
  bool streams = true;  // If false, a call is held until it is whole, and one that breaks off is content.
  // If the reply reasons, the model may put off this marker until after its calls.
  std::string reasoning_end;
};

}  // namespace moesaic
