#include "core/io/files.h"
#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

TEST(JsonCalls, KeepTheirArgumentsAsWritten) {
  for (const std::string arguments :
       {R"({"a":1.10,"b":1e400,"c":-0,"d":123456789012345678901234567890})", R"({"a": 1, "a": 2})",
        "{\n  \"s\": \" \\u00e9\\/ \\ud83d\\n\"\n}", R"({"s": "<tool_call>{\"name\": \"g\"}</tool_call>"})"})
    EXPECT_EQ(Parsers("", "hermes").brief(hermes("f", arguments)), "|f" + arguments);
}

TEST(JsonCalls, AreRecoveredFromSlips) {
  const std::string f = R"({"name": "f", "arguments": {"n": 1}})";
  const std::string both = R"(|f{"n": 1}|f{"n": 1})";
  Parsers("", "hermes")
      .expect({
          {block(R"({'name': 'f', 'arguments': {'s': 'it\'s "\x41"', 'list': (True, None,), }})"),
           R"(|f{"s": "it's \"\u0041\"", "list": [true, null]})"},
          {hermes("f", "{\"s\": \"a\nC:\\users\\d\"}"), R"(|f{"s": "a\nC:\\users\\d"})"},
          {hermes("f", R"("{\"n\":1.0}")"), R"(|f{"n":1.0})"},
          {block(R"({"name": "g"})") + hermes("g", "null"), "|g{}|g{}"},
          {"<tool_call>" + f + "<tool_call>" + f, both},
          {block(f + "\n" + f), both},
          {block("[" + f + ", " + f + "]"), both},
          {block("```json\n" + f + "\n```") + block(f + "}"), both},
          {block(f.substr(0, f.size() - 1)) + block(f), both},
          {"<tool_call>" + block(f) + " Done", R"(<tool_call> Done|f{"n": 1})"},
          {hermes("unlisted", "{}"), "|unlisted{}"},
      });
}

TEST(JsonCalls, AreNeverInventedOrMerged) {
  const Parsers parsers("", "hermes");
  for (const std::string body : {"", "{", "[]", "oops", R"({"name": 1})", R"({"name": ""})", R"({"name": "f)",
                                 R"({"name": "f", "arguments": 3})", R"({"name": "f", "s": "outside"})",
                                 R"({"name": "f", "arguments": {"n": }})", R"({"name": "f", "name": "g"})"}) {
    EXPECT_EQ(parsers.brief(" \n" + block(body)), " \n" + block(body));
    EXPECT_EQ(parsers.brief(block(body) + hermes("g", "{}")), block(body) + "|g{}");
  }
  parsers.expect({
      {" \n<tool_", " \n<tool_"},
      {" \n", " \n"},
      {hermes("f", R"({"n": 1 "b": 2})"), "\"b\": 2}}\n</tool_call>|f{\"n\": 1 ..."},
      {hermes("f", R"({"s": "a})") + hermes("g", "{}"),
       R"(|f{"s": "a}}\n</tool_call><tool_call>\n{"...|g{})"},
  });
  const auto calls = parsers.parse(hermes("f", R"({"n": 1}, "name": "g", "arguments": {"n": 2})")).tool_calls;
  EXPECT_EQ(calls, (std::vector<ToolCallDelta>{{0, "f", R"({"n": 1)"}}));
}

TEST(JsonCalls, WithoutAMarkerMustOpenTheAnswerAndNameATool) {
  const std::string f = R"({"name": "f", "parameters": {"s": ";"}})";
  const Parsers llama("", "llama3_json");
  EXPECT_EQ(llama.brief(f + " ; " + f + ";"), R"(|f{"s": ";"}|f{"s": ";"})");
  for (const std::string& text : std::vector<std::string>{"Like " + f, R"({"name": "Ann", "parameters": {}})",
                                                          R"({"name": "f"})", R"({"age": 3})"})
    EXPECT_EQ(llama.brief(text), text);
}

TEST(KimiCalls, KeepTheirIdsOrGetOnes) {
  Parsers parsers("", "kimi_k2");
  parsers.use.earlier_calls = 5;
  const auto id_of = [&](const std::string& text) { return parsers.parse(text).tool_calls.at(0).id; };
  EXPECT_EQ(id_of("<|tool_call_begin|>functions.f:7<|tool_call_argument_begin|>{}"), "functions.f:7");
  EXPECT_EQ(id_of("<|tool_call_begin|>f<|tool_call_argument_begin|>{}"), "functions.f:5");
  parsers.use.choice = ToolChoice::Named;
  EXPECT_EQ(id_of("{}"), "functions.f:5");
}

TEST(KimiCalls, GoOnAfterOneThatBreaks) {
  const auto call = [](const std::string& name, const std::string& arguments) {
    return "<|tool_call_begin|>functions." + name + ":0<|tool_call_argument_begin|>" + arguments +
           "<|tool_call_end|>";
  };
  for (const char* broken : {R"({"s": "a")", R"({"s": "a})", R"({"s": "a"}, "n": 1})"}) {
    const auto calls =
        Parsers("", "kimi_k2")
            .parse("<|tool_calls_section_begin|>" + call("f", broken) + call("g", R"({"n": 1})"))
            .tool_calls;
    ASSERT_EQ(calls.size(), 2) << broken;
    EXPECT_FALSE(calls[0].completes);
    EXPECT_EQ(calls[1], (ToolCallDelta{1, "g", R"({"n": 1})", true, "functions.g:0"}));
  }
}

TEST(MistralCalls, HaveTheFormThatTheVocabularyShows) {
  const ScratchFolder folder;
  folder.write("tokenizer.json", read_file(tiny_checkpoint("qwen3-moe-bf16") / "tokenizer.json"));
  folder.write("tokenizer_config.json", R"({"additional_special_tokens": ["[TOOL_CALLS]", "[ARGS]"]})");
  const auto tokenizer = Tokenizer::load(folder.path());
  Parsers newer("", "mistral");
  newer.expect({{R"([TOOL_CALLS][{"name": "f", "arguments": {}, "id": "123456789"}])", "|f{}"}});
  newer.use.format = ReplyFormat(*tokenizer, "", "mistral").call_format();
  newer.expect({{R"(A[TOOL_CALLS]f[ARGS]{"n": 1}[TOOL_CALLS]g{} B)", R"(A B|f{"n": 1}|g{})"}});
}

}  // namespace
}  // namespace moesaic::test
