#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

const std::string kNestedSchema = R"({"$defs": {"row": {"properties": {"id": {"type": "string"},
    "rows": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/row"}}, {"type": "null"}]},
    "size": {"type": "number"}}}},
  "properties": {"row": {"$ref": "#/$defs/row"}, "s": {"type": "string"},
    "pair": {"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}},
    "flags": {"type": "object", "additionalProperties": {"type": "boolean"}}}})";

std::string m3_call(const std::string& elements) { return m3(m3_invoke("f", elements)); }
std::string item(const std::string& content) { return element("item", content); }

TEST(ElementCalls, TakeTheirTypesFromTheSchemaAtEveryDepth) {
  const std::string inner = element("id", "7") + element("size", "7") + element("rows", "null");
  Parsers("", "minimax_m3", kNestedSchema)
      .expect({
          {m3_call(element("row", element("rows", "\n" + item(inner) + "\n"))),
           R"(|f{"row": {"rows": [{"id": "7", "size": 7, "rows": null}]}})"},
          {m3_call(element("pair", item("1") + item("2"))), R"(|f{"pair": ["1", 2]})"},
          {m3_call(element("flags", item("true"))), R"(|f{"flags": {"item": true}})"},
          {m3_call(element("pair", "") + element("flags", "\n") + element("s", "")),
           R"(|f{"pair": [], "flags": {}, "s": ""})"},
          {m3_call(element("pair", R"(["1", 2])")), R"(|f{"pair": ["1", 2]})"},
          {m3_call(element("s", " </s>]<]\n")), R"(|f{"s": " </s>]<]\n"})"},
      });
}

TEST(ElementCalls, FollowTheChosenAlternativeOfEachNestedUnion) {
  const auto pair = [](const char* tag) { return item(element("t", tag) + element("v", "4")); };
  Parsers("", "minimax_m3", R"({"properties": {"a": {"type": "array", "items": {"anyOf": [
      {"properties": {"t": {"const": "p"}, "v": {"type": "string"}}},
      {"properties": {"t": {"const": "q"}, "v": {"type": "integer"}}}]}}}})")
      .expect({{m3_call(element("a", pair("p") + pair("q") + pair("p"))),
                R"(|f{"a": [{"t": "p", "v": "4"}, {"t": "q", "v": 4}, {"t": "p", "v": "4"}]})"}});
}

TEST(ElementCalls, LoseNothingThatTheSchemaDoesNotDescribe) {
  Parsers("", "minimax_m3", kNestedSchema)
      .expect({
          {m3_call(element("x", item("1") + item(element("y", "2")))), R"(|f{"x": ["1", {"y": "2"}]})"},
          {m3_call(element("s", "a") + element("x", "") + element("s", "b")),
           R"(|f{"s": ["a", "b"], "x": ""})"},
          {m3_call(element("x", "a" + element("y", "b"))), R"(|f{"x": {"y": "b", "$text": "a"}})"},
          {m3_call(element("invoke", "a")), R"(|f{"invoke": "a"})"},
      });
}

TEST(ElementCalls, AreRecoveredFromMissingMarkersButNotFromMismatchedTags) {
  const std::string unclosed = kMark + "<invoke name='f'>" + element("s", "a");
  const std::string mention = kMark + "<invoke name=\"f\"> is a tag.";
  Parsers("", "minimax_m3")
      .expect({
          {unclosed + "\nDone.", "\nDone.|f{\"s\": \"a\"}"},
          {m3(unclosed), R"(|f{"s": "a"})"},
          {m3(unclosed + m3_invoke("g", "")), R"(|f{"s": "a"}|g{})"},
          {mention, mention},
          {m3_invoke("h", ""), m3_invoke("h", "")},
          {unclosed + kMark + "<n>1" + kMark + "</b>", kMark + "</b>|f{..."},
      });
}

TEST(ElementCalls, BreakOffBeyondAHundredLevels) {
  Parsers parsers("", "minimax_m3");
  parsers.use.streams = false;
  std::string nested;
  for (int depth = 0; depth < 100; ++depth) nested = element("x", nested);
  EXPECT_EQ(parsers.parse(m3_call(nested)).tool_calls.size(), 1);
  EXPECT_EQ(parsers.brief(m3_call(element("x", nested))), m3_call(element("x", nested)));
}

TEST(ElementCalls, FollowReasoningOnlyIfTheReplyOpensIt) {
  Parsers("minimax_m3", "minimax_m3")
      .expect({{"<mm:think>a</mm:think>b", "[a]b"}, {"</mm:think>b", "b"}, {"b" + m3_call(""), "b|f{}"}});
}

}  // namespace
}  // namespace moesaic::test
