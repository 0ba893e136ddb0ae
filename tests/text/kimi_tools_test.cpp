#include "text/kimi_tools.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/paths.h"
#include "text/chat_template.h"

namespace moesaic {
namespace {

Json tools_with(std::string_view parameters) {
  return Json::parse(fmt::format(
      R"([{{"type": "function", "function": {{"name": "f", "description": "Finds.", "parameters": {}}}}}])",
      parameters));
}

std::optional<std::string> declared(std::string_view parameters) {
  return typescript_tools(tools_with(parameters));
}

std::string in_namespace(std::string_view declarations) {
  return fmt::format("# Tools\n\n## functions\nnamespace functions {{\n{}\n}}\n", declarations);
}

TEST(KimiTools, AreDeclaredWithRequiredFieldsFirst) {
  EXPECT_EQ(declared(R"({"required": ["z"], "additionalProperties": false, "properties": {
      "z": {"type": "integer", "minimum": 1, "maximum": 2.5, "description": "One.\n\nTwo."},
      "b": {"type": ["string", "null"], "enum": ["北", null], "default": "北"},
      "a": {"type": "array", "items": {"type": "string", "pattern": "^x"}, "default": ["x", {"y": true}]},
      "c": {"anyOf": [{"type": ["integer", "array"]}, {"type": "array"}, true], "default": false}}})"),
            in_namespace(R"(// Finds.
type f = (_: {
  // One.

  // Two.
  // maximum: 2.5, minimum: 1
  z: number,
  // Default: ["x", {"y": true}]
  a?: Array<
    // pattern: ^x
    string
  >,
  // Default: "北"
  b?: "北" | None,
  // Default: False
  c?: number | Array<any> | Array<any> | any,
  [k: string]: never
}) => any;)"));
  EXPECT_EQ(declared("null"), in_namespace("// Finds.\ntype f = (_: {}) => any;"));
}

TEST(KimiTools, DeclareWhatTheyReferTo) {
  EXPECT_EQ(declared(R"({"properties": {"next": {"$ref": "#"}, "at": {"$ref": "#/$defs/Place"}},
      "$defs": {"Place": {"type": "object", "description": "Where.", "properties": {"x": {}}}}})"),
            in_namespace(R"(interface parameters {
  at?: Place,
  next?: parameters
}
// Where.
interface Place {
  x?: any
}
// Finds.
type f = (_: parameters) => any;)"));
}

TEST(KimiTools, StayJsonWhereTypeScriptHasNoSpelling) {
  for (const char* schema :
       {R"({"oneOf": []})", R"({"$ref": "#/$defs/Absent"})", R"({"type": ["date"]})", "3",
        R"({"type": "string", "enum": [1]})", R"({"type": "string", "description": 1})"})
    EXPECT_EQ(declared(fmt::format(R"({{"properties": {{"a": {}}}}})", schema)), std::nullopt) << schema;
}

TEST(KimiTools, ReachATemplateThatReadsThem) {
  const test::ScratchFolder folder;
  const auto chat_template = ChatTemplate::load(folder.path(), "{{ tools_ts_str or tools | length }}");
  const auto render = [&](std::string_view parameters) {
    return chat_template->render({{"messages", Json::array()}, {"tools", tools_with(parameters)}}, {});
  };
  EXPECT_EQ(render("{}"), declared("{}"));
  EXPECT_EQ(render(R"({"properties": {"a": {"oneOf": []}}})"), "1");
}

}  // namespace
}  // namespace moesaic
