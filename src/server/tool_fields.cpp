#include "server/tool_fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/limits.h"

namespace moesaic {
namespace {

std::vector<Tool> read_tools(const Field& field) {
  if (field.size() > limits::kTools) field.reject(fmt::format("has more than {} functions", limits::kTools));
  std::vector<Tool> tools;
  for (std::size_t i = 0; i < field.size(); ++i) {
    std::string name = read_function_name(field.at(i));
    const Field parameters = field.at(i)["function"]["parameters"];
    tools.push_back({std::move(name), parameters.keys().empty() ? "" : parameters.text()});
  }
  return tools;
}

ToolChoice read_choice(const Field& choice) {
  if (!choice) return ToolChoice::Auto;
  if (!choice.is_string()) return ToolChoice::Named;
  const std::string word = *choice.string();
  if (word == "none") return ToolChoice::None;
  if (word == "auto") return ToolChoice::Auto;
  if (word == "required") return ToolChoice::Required;
  choice.reject(R"(must be "none", "auto", "required" or an object that names a function)");
}

}  // namespace

ToolUse read_tool_use(const Field& body) {
  const Field choice = body["tool_choice"];
  ToolUse use{.choice = read_choice(choice),
              .tools = read_tools(body["tools"]),
              .parallel_calls = body["parallel_tool_calls"].boolean().value_or(true)};
  if (use.choice == ToolChoice::None || (use.choice == ToolChoice::Auto && use.tools.empty())) return {};
  if (use.tools.empty()) choice.reject("needs `tools`");

  if (use.choice == ToolChoice::Named) {
    const auto named = std::ranges::find(use.tools, read_function_name(choice), &Tool::name);
    if (named == use.tools.end()) choice.reject("names a function that `tools` lacks");
    use.tools = std::vector{*named};
  }
  return use;
}

std::string read_function_name(const Field& item) {
  if (item["type"].string().value_or("function") != "function") item["type"].reject("must be \"function\"");
  const Field name = item["function"].required()["name"].required();
  if (name.string()->empty()) name.reject("must not be empty");
  return *name.string();
}

}  // namespace moesaic
