#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/parsers/tools.h"

namespace moesaic {

// A GrammarSpec is the structured output that a request asks for.
struct GrammarSpec {
  enum class Kind {
    JsonSchema,     // `text` is the schema
    JsonObject,     // any object
    Regex,          // `text` matches the whole answer
    Choice,         // one of `choices`
    Grammar,        // `text` is EBNF with a rule `root`, or Lark with a rule `start`
    StructuralTag,  // `text` is the whole JSON object, its "type" included
    Tools,          // the calls that `tool_use` allows, requires or names; in harmony, any answer
  };

  // An Alternative is a format that the answer may have instead of calls. It uses the spec's `text` or
  // `choices`.
  struct Alternative {
    Kind kind;
    std::string field;
  };

  static GrammarSpec for_tools(const ToolUse& use) {
    return {.kind = Kind::Tools, .field = "tools", .tool_use = use};
  }

  // Returns whether `text` is in Lark, as opposed to EBNF or anything else.
  bool is_lark() const { return kind == Kind::Grammar && text.find("::=") == std::string::npos; }

  Kind kind = Kind::JsonObject;
  std::string field;  // This names the request's field, and opens every error message.
  std::string text;
  std::vector<std::string> choices;
  ToolUse tool_use;
  std::optional<Alternative> alternative;

  // These two flags are options of `structured_outputs`, and apply to JSON.
  bool disable_any_whitespace = false;
  bool disable_additional_properties = false;
};

}  // namespace moesaic
