#include "text/parsers/call_syntax.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/json.h"
#include "text/parsers/scanning.h"

namespace moesaic {
namespace {

using namespace scanning;

// Json finds a key in linear time.
constexpr std::size_t kMaxXmlParameters = 4096;

void expect(bool well_formed) {
  if (!well_formed) fail("malformed tool call");
}

// Removes the text up to `separator`, and the separator, and returns the former.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::size_t end = text.find(separator);
  expect(end != std::string_view::npos);
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(end + separator.size());
  return head;
}

Json parse(std::string_view text) { return parse_json(text, "tool call"); }

// Null where there is no such member.
const Json& member(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

// With a space after each comma and colon, as vLLM writes arguments and as models do.
void print(const Json& value, std::string& text) {
  if (!value.is_structured()) {
    text += to_text(value);
    return;
  }
  text += value.is_object() ? '{' : '[';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ", ";
    if (value.is_object()) {
      print(item.key(), text);
      text += ": ";
    }
    print(*item, text);
  }
  text += value.is_object() ? '}' : ']';
}

ToolCallDelta make_call(std::string_view name, const Json& arguments) {
  expect(!name.empty() && name.find('\n') == std::string_view::npos && arguments.is_object());
  ToolCallDelta call{.name = std::string(name)};
  print(arguments, call.arguments);
  return call;
}

ToolCallDelta json_call(const Json& call) {
  expect(member(call, "name").is_string());
  const auto& name = call["name"].get_ref<const std::string&>();
  const Json& arguments = member(call, call.contains("arguments") ? "arguments" : "parameters");
  if (arguments.is_null()) return make_call(name, Json::object());
  if (arguments.is_string()) return make_call(name, parse(arguments.get_ref<const std::string&>()));
  return make_call(name, arguments);
}

std::vector<ToolCallDelta> json_calls(const Json& array) {
  expect(array.is_array());
  std::vector<ToolCallDelta> calls;
  for (const Json& call : array) calls.push_back(json_call(call));
  return calls;
}

ToolCallDelta name_then_json_call(std::string_view body) {
  const std::string_view name = trim(take_until(body, kDeepSeekSeparator));
  return make_call(name, parse(body));
}

ToolCallDelta fenced_call(std::string_view body) {
  expect(trim(take_until(body, kDeepSeekSeparator)) == "function");
  const std::string_view name = trim(take_until(body, "```json"));
  expect(take_suffix(body, "```"));
  return make_call(name, parse(body));
}

// The JSON types that `schema` allows; none if it does not say.
void collect_types(const Json& schema, std::set<std::string>& types) {
  for (const Json& type : member(schema, "type")) {  // one name, or a list
    if (type.is_string()) types.insert(type.get<std::string>());
  }
  for (const Json& value : member(schema, "enum")) types.insert(value.type_name());
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    for (const Json& option : member(schema, keyword)) collect_types(option, types);
  }
  if (schema.contains("$ref")) types.insert("object");
}

// XML writes strings bare, so only the schema can tell 7 from "7".
Json typed_value(std::string_view text, const Json& schema) {
  std::set<std::string> types;
  collect_types(schema, types);
  const bool may_be_string = types.empty() || types.contains("string");

  // The chat template prints these three as Python does.
  std::string_view literal = trim(text);
  if (literal == "True") literal = "true";
  if (literal == "False") literal = "false";
  if (literal == "None" && !may_be_string) literal = "null";
  try {
    Json value = parse(literal);
    const bool is_allowed =
        types.contains(value.type_name()) || (value.is_number_integer() && types.contains("integer"));
    if (!may_be_string || (is_allowed && !value.is_string())) return value;
  } catch (const Error&) {
    // What is not JSON can only be a string.
  }
  return text;
}

ToolCallDelta xml_call(std::string_view body, std::span<const Tool> tools) {
  constexpr std::string_view kParameter = "<parameter=";
  expect(take_prefix(body, "<function=") && take_suffix(body, kXmlFunctionEnd));
  const std::string_view name = trim(take_until(body, ">"));
  const auto tool = std::ranges::find(tools, name, &Tool::name);
  const Json schema = tool == tools.end() || tool->parameters.empty() ? Json() : parse(tool->parameters);

  Json arguments = Json::object();
  for (body = trim_start(body); !body.empty();) {
    expect(take_prefix(body, kParameter) && arguments.size() < kMaxXmlParameters);
    const std::string key(trim(take_until(body, ">")));
    std::string_view value = body.substr(0, body.find(kParameter));
    body.remove_prefix(value.size());
    // Models sometimes leave the closing tag out.
    if (std::string_view closed = trim_end(value); take_suffix(closed, "</parameter>")) value = closed;
    take_prefix(value, "\n");
    take_suffix(value, "\n");
    arguments[key] = typed_value(value, member(member(schema, "properties"), key));
  }
  return make_call(name, arguments);
}

}  // namespace

std::vector<ToolCallDelta> parse_calls(CallSyntax syntax, std::string_view body,
                                       std::span<const Tool> tools) {
  body = trim(body);
  try {
    switch (syntax) {
      case CallSyntax::JsonObject: return {json_call(parse(body))};
      case CallSyntax::JsonArray: return json_calls(parse(body));
      case CallSyntax::NameThenJson: return {name_then_json_call(body)};
      case CallSyntax::FencedJson: return {fenced_call(body)};
      case CallSyntax::Xml: return {xml_call(body, tools)};
    }
  } catch (const Error&) {
    // The caller gives the text back as content.
  }
  return {};
}

}  // namespace moesaic
