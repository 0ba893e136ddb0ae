#pragma once

#include <map>
#include <string>

#include "core/json_view.h"
#include "server/fields/chat_builder.h"

// A model knows only functions. So a custom tool is shown to it as a function of one string, and a tool in a
// namespace under a joined name.
namespace moesaic {

inline constexpr const char* kCustomToolArgument = "input";

// Says how the client knows a tool.
struct DeclaredTool {
  std::string name;
  std::string space;  // The namespace is empty if the tool has none.
  bool is_custom = false;
};

// The key is the name that the model calls.
using DeclaredTools = std::map<std::string, DeclaredTool>;

std::string called_name(const std::string& space, const std::string& name);

// Both functions throw an Error that names the field at fault, as for a hosted tool.
void add_response_tools(const JsonView& tools, ChatBuilder& builder, DeclaredTools& declared);
void read_response_tool_choice(const JsonView& choice, const DeclaredTools& declared, ToolOptions& options);

}  // namespace moesaic
