#include "server/openai/tool_fields.h"

#include <fmt/core.h>

#include <algorithm>

#include "generate/limits.h"

namespace moesaic {
namespace {

std::vector<Tool> read_tools(const Field& field, ToolStrictLevel level) {
  if (field.size() > limits::kTools) field.reject(fmt::format("has more than {} functions", limits::kTools));
  std::vector<Tool> tools;
  for (std::size_t i = 0; i < field.size(); ++i) {
    std::string name = read_function_name(field.at(i));
    const Field parameters = field.at(i)["function"]["parameters"];
    const bool strict = field.at(i)["function"]["strict"].boolean().value_or(false);
    tools.push_back({std::move(name), parameters.keys().empty() ? "" : parameters.text(),
                     strict || level == ToolStrictLevel::Parameter});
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

std::size_t count_calls(const Field& messages) {
  std::size_t calls = 0;
  for (std::size_t i = 0; i < messages.size(); ++i) calls += messages.at(i)["tool_calls"].size();
  return calls;
}

}  // namespace

ToolUse read_tool_use(const Field& body, std::optional<std::size_t> format, ToolStrictLevel level) {
  const Field choice = body["tool_choice"];
  ToolUse use{.choice = read_choice(choice),
              .tools = read_tools(body["tools"], level),
              .parallel_calls = body["parallel_tool_calls"].boolean().value_or(true),
              .format = format};
  if (use.choice == ToolChoice::None || (use.choice == ToolChoice::Auto && use.tools.empty())) return {};
  if (use.tools.empty()) choice.reject("needs `tools`");

  if (use.choice == ToolChoice::Named) {
    const auto named = std::ranges::find(use.tools, read_function_name(choice), &Tool::name);
    if (named == use.tools.end()) choice.reject("names a function that `tools` lacks");
    use.tools = std::vector{*named};
  }
  if (use.choice != ToolChoice::Auto) {
    use.grammar = CallGrammar::Alone;
  } else if (level != ToolStrictLevel::Auto || std::ranges::any_of(use.tools, &Tool::strict)) {
    use.grammar = CallGrammar::AmongText;
  }
  use.earlier_calls = count_calls(body["messages"]);
  return use;
}

std::string read_function_name(const Field& item) {
  if (item["type"].string().value_or("function") != "function") item["type"].reject("must be \"function\"");
  const Field name = item["function"].required()["name"].required();
  if (name.string()->empty()) name.reject("must not be empty");
  return *name.string();
}

}  // namespace moesaic
