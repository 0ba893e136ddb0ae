#include "server/responses/response_tools.h"

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "generate/limits.h"

namespace moesaic {
namespace {

// The name is repeated in each of the namespace's tools.
constexpr std::size_t kNamespaceBytes = 256;

[[noreturn]] void reject_hosted_tool(const JsonView& type) {
  type.reject(
      fmt::format("is \"{:.100}\", a hosted or built-in tool: only function and custom tools are supported",
                  type.required_string()));
}

void append_paragraph(std::optional<std::string>& text, const std::optional<std::string>& more) {
  if (more) text = text ? *text + "\n\n" + *more : *more;
}

// The grammar of a custom tool's input is described to the model, and not enforced.
std::optional<std::string> describe_custom_format(const JsonView& format) {
  if (!format["type"].is_one_of(R"(["grammar"])")) return std::nullopt;
  return fmt::format("Write `{}` in this {} grammar:\n{}", kCustomToolArgument,
                     format["syntax"].required_string(), format["definition"].required_string());
}

JsonView custom_tool_schema() {
  constexpr std::string_view kSchema =
      R"({{"type":"object","properties":{{"{0}":{{"type":"string"}}}},"required":["{0}"]}})";
  return JsonView::parse(fmt::format(kSchema, kCustomToolArgument), "the schema of a custom tool");
}

// `description` opens the tool's own.
void add_response_tool(const JsonView& tool, const std::string& space, std::optional<std::string> description,
                       ChatBuilder& builder, DeclaredTools& declared) {
  const std::string& type = tool["type"].required_string();
  if (type != "function" && type != "custom") reject_hosted_tool(tool["type"]);
  if (!tool["name"] && tool["function"])
    tool["name"].reject("is required: in this API, a function's fields are not nested in `function`");
  const std::string& name = read_tool_name(tool["name"]);
  const bool is_custom = type == "custom";
  append_paragraph(description, tool["description"].string());
  if (is_custom) append_paragraph(description, describe_custom_format(tool["format"]));
  builder.add_tool({called_name(space, name), std::move(description),
                    is_custom ? custom_tool_schema() : tool["parameters"], tool["strict"].boolean()});
  declared[called_name(space, name)] = {name, space, is_custom};
}

// Returns the called names of the tools that a part of `tool_choice` refers to.
std::vector<std::string> tools_referred_to(const JsonView& reference, const DeclaredTools& declared) {
  const std::string& type = reference["type"].required_string();
  if (type != "function" && type != "custom" && type != "namespace") reject_hosted_tool(reference["type"]);
  const std::string name =
      called_name(reference["namespace"].string().value_or(""), read_tool_name(reference["name"]));
  if (type != "namespace" && declared.contains(name)) return {name};
  std::vector<std::string> found;
  for (const auto& [called, tool] : declared) {
    if ((type == "namespace" ? tool.space : tool.name) == name) found.push_back(called);
  }
  if (found.empty()) reference["name"].reject("names a tool that `tools` lacks");
  return found;
}

}  // namespace

std::string called_name(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "__" + name;
}

void add_response_tools(const JsonView& tools, ChatBuilder& builder, DeclaredTools& declared) {
  for (std::size_t i = 0; i < tools.size(); ++i) {
    const JsonView tool = tools.at(i);
    if (tool["type"].required_string() != "namespace") {
      add_response_tool(tool, "", std::nullopt, builder, declared);
      continue;
    }
    const std::string& space = read_tool_name(tool["name"]);
    if (space.size() > kNamespaceBytes) tool["name"].reject(fmt::format("is over {} bytes", kNamespaceBytes));
    std::optional<std::string> description = tool["description"].string();  // The first member carries it.
    const JsonView members = tool["tools"].required();
    for (std::size_t member = 0; member < members.size(); ++member)
      add_response_tool(members.at(member), space, std::exchange(description, {}), builder, declared);
  }
}

void read_response_tool_choice(const JsonView& choice, const DeclaredTools& declared, ToolOptions& options) {
  options.choice = read_tool_choice(choice);
  if (options.choice != ToolChoice::Named) return;
  if (choice["type"].required_string() != "allowed_tools") {
    std::vector<std::string> named = tools_referred_to(choice, declared);
    if (named.size() > 1) choice["name"].reject("fits several tools; write it as NAMESPACE__NAME");
    options.named = std::move(named.front());
    return;
  }
  options.choice = read_allowed_tools_mode(choice["mode"]);
  const JsonView listed = choice["tools"].required();
  if (listed.size() > limits::kTools) listed.reject(fmt::format("has more than {} tools", limits::kTools));
  std::set<std::string> allowed;
  for (const JsonView& reference : listed.items()) {
    for (std::string& name : tools_referred_to(reference, declared)) allowed.insert(std::move(name));
  }
  options.allowed.emplace(allowed.begin(), allowed.end());
}

}  // namespace moesaic
