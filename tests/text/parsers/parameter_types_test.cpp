#include <fmt/core.h>

#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

TEST(XmlCalls, AreTypedByTheResolvedSchema) {
  const std::string definitions = R"("$defs": {"Int": {"type": "integer"}, "Text": {"type": "string"},
      "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "integer"}]},
      "Root": {"properties": {"v": {"$ref": "#/$defs/Int"}}}})";
  const auto typed = [&](const std::string& root, const std::string& text) {
    const Parsers parsers("", "qwen3_coder", "{" + definitions + ", " + root + "}");
    const std::string call = parsers.brief(function("f", parameter("kind", "b") + parameter("v", text)));
    return call.substr(0, call.size() - 1).substr(call.find("\"v\": ") + 5);
  };
  const std::array<const char*, 3> values[] = {
      {R"({"$ref": "#/$defs/Text"})", "12", R"("12")"},
      {R"({"$ref": "#/$defs/Loop"})", "12", "12"},
      {R"({"$ref": "#/nowhere"})", "12", R"("12")"},
      {R"({"type": "integer"})", "123456789012345678901234567890", "123456789012345678901234567890"},
      {R"({"type": "integer"})", "+007", "7"},
      {R"({"type": "integer"})", "three", R"("three")"},
      {R"({"type": "number"})", "1.10", "1.10"},
      {R"({"type": "boolean"})", "False", "false"},
      {R"({"type": ["integer", "null"]})", "None", "null"},
      {R"({"type": ["string", "null"]})", "null", "null"},
      {R"({"type": ["string", "null"]})", "None", R"("None")"},
      {R"({"type": ["string", "null"]})", R"("a")", R"("\"a\"")"},
      {R"({"type": ["string", "integer"]})", "007", R"("007")"},
      {R"({"anyOf": [{"type": "string"}, {"type": "integer", "maximum": 5}]})", "99", R"("99")"},
      {R"({"allOf": [{"type": ["string", "integer"]}, {"type": "string"}]})", "1", R"("1")"},
      {R"({"enum": ["1", 2]})", "1", R"("1")"},
      {R"({"enum": ["1", 2]})", "2", "2"},
      {R"({"type": ["string", "integer"], "multipleOf": 5})", "12", R"("12")"},
      {R"({"type": ["string", "array"], "items": {"type": "integer"}})", "[1]", "[1]"},
      {R"({"type": ["string", "array"], "items": {"type": "integer"}})", "[true]", R"("[true]")"},
      {R"({"type": ["string", "object"], "required": ["a"]})", "{}", R"("{}")"},
      {R"({"type": ["string", "array"], "items": {"pattern": "^a"}})", R"(["b"])", R"("[\"b\"]")"},
      {R"({"type": ["string", "array"], "items": {"format": "date"}})", R"(["b"])", R"("[\"b\"]")"},
      {R"({"type": ["string", "array"], "items": {"minLength": 2}})", R"(["北"])", R"("[\"北\"]")"},
      {R"({"type": ["string", "array"], "items": {"pattern": "a", "maxLength": 1}})", R"(["a"])", R"(["a"])"},
      {R"({"type": ["string", "array"], "uniqueItems": true})", "[1, 1]", R"("[1, 1]")"},
      {R"({"const": 3})", "3", "3"},
      {R"({"properties": {}})", R"({"a": 1.0})", R"({"a": 1.0})"},
      {R"({"type": "array"})", "['a', None]", R"(["a", null])"},
      {R"({"type": "array"})", "[a, b]", R"("[a, b]")"},
  };
  for (const auto& [schema, text, json] : values)
    EXPECT_EQ(typed(fmt::format(R"("properties": {{"v": {}}})", schema), text), json) << schema;

  for (const char* root :
       {R"("$ref": "#/$defs/Root")", R"("allOf": [{"$ref": "#"}, {"$ref": "#/$defs/Root"}])",
        R"("anyOf": [{"properties": {"w": {}}}, {"$ref": "#/$defs/Root"}])",
        R"("properties": {"kind": {}}, "additionalProperties": {"type": "integer"})",
        R"("patternProperties": {"^k": {"type": "string"}, "^v$": {"type": "integer"}})"})
    EXPECT_EQ(typed(root, "1"), "1") << root;
  EXPECT_EQ(typed(R"("oneOf": [{"properties": {"kind": {"const": "a"}, "v": {"type": "integer"}}},
                               {"properties": {"kind": {"const": "b"}, "v": {"type": "string"}}}])",
                  "1"),
            R"("1")");
}

TEST(XmlCalls, AreTypedWithinABoundOnWork) {
  std::string schema = R"({"properties": {"v": {"$ref": "#/0"}})";
  for (int i = 0; i < 60; ++i)
    schema += fmt::format(R"(, "{0}": {{"allOf": [{{"$ref": "#/{1}"}}, {{"$ref": "#/{1}"}}]}})", i, i + 1);
  EXPECT_EQ(Parsers("", "qwen3_coder", schema + "}").brief(function("f", parameter("v", "1"))),
            R"(|f{"v": "1"})");
}

}  // namespace
}  // namespace moesaic::test
