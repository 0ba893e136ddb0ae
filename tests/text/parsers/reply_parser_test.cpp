#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "core/error.h"
#include "core/io/files.h"
#include "support/paths.h"
#include "support/reply_parsing.h"
#include "text/jinja/template.h"
#include "text/parsers/parser_names.h"

namespace moesaic {

void PrintTo(const ReplyDelta& delta, std::ostream* out) {
  *out << "reasoning <" << delta.reasoning << "> content <" << delta.content << ">";
  for (const ToolCallDelta& call : delta.tool_calls)
    *out << " call " << call.index << ' ' << call.name << call.arguments << (call.completes ? "" : "...");
}

namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const Tokenizer& qwen() {
  static const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  return *tokenizer;
}

const Tokenizer& pangu() {
  static const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("pangu-bf16"));
  return *tokenizer;
}

const std::string kParameters = R"({"properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"}, "list": {"type": "array"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})";

struct Parsers {
  Parsers(std::string_view reasoning, std::string_view tools, const std::string& parameters = kParameters)
      : format(reasoning == "pangu" ? pangu() : qwen(), reasoning, tools),
        use{.choice = ToolChoice::Auto,
            .tools = {{"f", parameters}, {"g", parameters}},
            .format = format.call_format()} {}

  // The text must come out the same byte by byte.
  ReplyDelta parse(std::string_view text, Ending ending = Ending::Natural) const {
    ReplyDelta whole = test::parse_reply(format, use, text, ending, [&] { return text.size(); });
    EXPECT_EQ(test::parse_reply(format, use, text, ending, [] { return 1; }), whole) << text;
    return whole;
  }

  // Returns the reply in one line: [reasoning] content, and each call, with dots if it is not complete.
  std::string brief(std::string_view text, Ending ending = Ending::Natural) const {
    const ReplyDelta reply = parse(text, ending);
    std::string line = (reply.reasoning.empty() ? "" : "[" + reply.reasoning + "]") + reply.content;
    for (const ToolCallDelta& call : reply.tool_calls)
      line += "|" + call.name + call.arguments + (call.completes ? "" : "...");
    return line;
  }

  void expect(std::initializer_list<std::pair<std::string, std::string>> briefs) const {
    for (const auto& [text, wanted] : briefs) EXPECT_EQ(brief(text), wanted) << text;
  }

  ReplyFormat format;
  ToolUse use;
};

std::string block(const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; }
std::string hermes(const std::string& name, const std::string& arguments) {
  return block(R"({"name": ")" + name + R"(", "arguments": )" + arguments + "}");
}
std::string parameter(const std::string& key, const std::string& value) {
  return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}
std::string function(const std::string& name, const std::string& parameters) {
  return "<function=" + name + ">\n" + parameters + "</function>";
}

std::string invoke(const std::string& name, const std::string& parameters) {
  return "<invoke name=\"" + name + "\">\n" + parameters + "</invoke>\n";
}
std::string named(const std::string& key, const std::string& value) {
  return "<parameter name=\"" + key + "\">" + value + "</parameter>\n";
}
std::string minimax(const std::string& calls) {
  return "<minimax:tool_call>\n" + calls + "</minimax:tool_call>";
}
std::string glm(const std::string& body) { return "<tool_call>" + body + "</tool_call>"; }
std::string arg(const std::string& key, const std::string& value, const std::string& gap = "") {
  return "<arg_key>" + key + "</arg_key>" + gap + "<arg_value>" + value + "</arg_value>" + gap;
}
const std::string kAnalysis = "<|channel|>analysis<|message|>";
const std::string kFinal = "<|channel|>final<|message|>";
const std::string kNext = "<|end|><|start|>assistant";
std::string addressed(const std::string& recipient) {
  return "<|channel|>commentary to=" + recipient + " <|constrain|>json<|message|>";
}

// Each sample calls f with these arguments, which look like markup, and then g with none.
const std::string kArguments = R"({"s": "北京 \"</tool_call>[unused12]```", "n": 2})";

struct Sample {
  std::string_view reasoning;
  std::string_view tools;
  std::string thought;
  std::string calls;
};

std::vector<Sample> samples() {
  const std::string f = R"({"name": "f", "arguments": )" + kArguments + "}";
  const std::string g = R"({"parameters": {}, "name": "g"})";
  const auto deepseek = [](const std::string& first, const std::string& second) {
    return fmt::format("{0}s▁begin｜>{0}▁begin｜>{1}{0}▁end｜>\n{0}▁begin｜>{2}{0}▁end｜>{0}s▁end｜>",
                       "<｜tool▁call", first, second);
  };
  const auto kimi = [](const std::string& id, const std::string& arguments) {
    return "<|tool_call_begin|>" + id + "<|tool_call_argument_begin|>" + arguments + "<|tool_call_end|>";
  };
  const std::string thought = "<think>想 <</think>好";
  const std::string text = "北京 \"</tool_call>[unused12]```";
  return {
      {"glm45", "glm45", "\n" + thought,
       glm("f\n" + arg("s", text, "\n") + arg("n", "2", "\n")) + "\n" + glm("g\n")},
      {"glm47", "glm47", "想 <</think>好", glm("f" + arg("s", text) + arg("n", "2")) + glm("g")},
      {"minimax_m2", "minimax_m2", "想 <</think>好",
       minimax(invoke("f", named("s", text) + named("n", "2")) + invoke("g", ""))},
      {"qwen3", "mistral", thought, "[TOOL_CALLS] [" + f + ", " + g + "]"},
      {"openai_gptoss", "openai", kAnalysis + "想 <" + kNext + "<|channel|>commentary<|message|>好" + kNext,
       addressed("functions.f") + kArguments + "<|start|>assistant to=functions.g<|channel|>commentary json" +
           "<|message|>{}"},
      {"qwen3", "hermes", thought, block(f) + "\n" + block(g) + "\n"},
      {"pangu", "pangu", "[unused16]想 <[unused17]好", "[unused11][" + f + ", " + g + "][unused12]"},
      {"pangu", "pangu", "想 <[unused17]好", "[unused11][" + f + "][unused12] [unused11][" + g + "]"},
      {"deepseek_r1", "deepseek_v3", "想 <</think>好",
       deepseek("function<｜tool▁sep｜>f\n```json\n" + kArguments + "\n```",
                "function<｜tool▁sep｜>g\n```json\n{}\n```")},
      {"deepseek_v3", "deepseek_v31", thought, deepseek("f<｜tool▁sep｜>" + kArguments, "g<｜tool▁sep｜>{}")},
      {"kimi_k2", "kimi_k2", thought,
       "<|tool_calls_section_begin|>" + kimi("functions.f:0", kArguments) + kimi("functions.g:1 ", " {} ") +
           "<|tool_calls_section_end|>"},
      {"granite", "granite", "Here's my thought process:想 <Here is my response:好",
       "<|tool_call|> [" + f + ",\n" + g + "]"},
      {"qwen3", "llama3_json", thought, "<|python_tag|>" + f + "; " + g},
      {"qwen3", "qwen3_xml", "\n" + thought,
       block(function("f", parameter("s", "北京 \"</tool_call>[unused12]```") + parameter("n", "2"))) + "\n" +
           block(function("g", ""))},
  };
}

TEST(ReplyParser, ReadsEveryFormat) {
  for (const auto& [reasoning, tools, thought, calls] : samples())
    EXPECT_EQ(Parsers(reasoning, tools).brief(thought + calls), "[想 <]好|f" + kArguments + "|g{}") << calls;
}

TEST(ReplyParser, ReadsTheCallsThatRealTemplatesWrite) {
  const auto folder = test::shared_data("chat-templates");
  if (!folder) GTEST_SKIP() << "../shared/data/chat-templates is absent";
  const std::string arguments = R"({"s": "7", "n": 7, "b": true, "list": [1, "北"]})";
  const std::tuple<const char*, const char*, const char*, const char*> templates[] = {
      {"Qwen-Qwen3-0.6B.jinja", "hermes", "<tool_call>", "<|im_end|>"},
      {"Qwen3-Coder.jinja", "qwen3_coder", "<tool_call>", "<|im_end|>"},
      {"deepseek-ai-DeepSeek-V3.jinja", "deepseek_v3", "<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"},
      {"deepseek-ai-DeepSeek-V3.1.jinja", "deepseek_v31", "<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"},
      {"GLM-4.7-Flash.jinja", "glm47", "<tool_call>", "<|none|>"},
      {"moonshotai-Kimi-K2.jinja", "kimi_k2", "<|tool_calls_section_begin|>", "<|im_end|>"},
  };
  for (const auto& [file, parser, first, end] : templates) {
    const bool takes_text = std::string_view(parser) == "deepseek_v3";
    const std::string call = fmt::format(
        R"({{"id": "functions.f:0", "type": "function", "function": {{"name": "f", "arguments": {}}}}})",
        takes_text ? Json(arguments).dump() : arguments);
    const std::string chat =
        fmt::format(R"({{"bos_token": "", "messages": [{{"role": "user", "content": "Hi"}},
        {{"role": "assistant", "content": {0}, "tool_calls": [{1}, {1}]}}]}})",
                    takes_text ? "null" : "\"\"", call);
    const std::string text = jinja::Template(read_file(*folder / file)).render(parse_json(chat, "chat"), {});
    const std::string calls = text.substr(0, text.rfind(end)).substr(text.find(first));
    EXPECT_EQ(Parsers("", parser).brief(calls), fmt::format("|f{0}|f{0}", arguments)) << calls;
  }
}

TEST(ReplyParser, LeavesMarkersAloneUnlessAskedToParse) {
  const std::string text = samples().back().thought + samples().back().calls;
  EXPECT_EQ(Parsers("", "").brief(text), text);
  EXPECT_EQ(Parsers("qwen3", "hermes").format.answer_parser(Reasoning::None, {}, false)->push(text).content,
            text);
}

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

TEST(XmlCalls, AreRecoveredFromMissingMarkers) {
  const std::string first = function("f", parameter("s", "a"));
  const std::string second = function("g", parameter("s", "b"));
  const std::string both = R"(|f{"s": "a"}|g{"s": "b"})";
  const std::string unclosed = "<tool_call>\n<function=f>\n<parameter=s>\na\n";
  Parsers("", "qwen3_coder")
      .expect({
          {block(first + second), both},
          {block(first + "\n<tool_call>" + second), both},
          {first + "\n" + second, both},
          {unclosed + "</parameter>\n" + block(second), both},
          {unclosed + "</function>\n</tool_call>\n" + block(second), both},
          {unclosed + "</tool_call>\n" + block(second), both},
          {unclosed + block(second), both},
          {unclosed + second, both},
          {unclosed + "</parameter>\n", R"(|f{"s": "a"})"},
          {unclosed + parameter("n", "1") + "</function>", R"(|f{"s": "a", "n": 1})"},
          {"<function=f\n< parameter = s >a</ parameter>, <parameter=n>1</parameter></function>",
           R"(|f{"s": "a", "n": 1})"},
          {unclosed + "b" + block(second), R"(|f{"s": "a\nb...|g{"s": "b"})"},
          {"<tool_call><function=f><parameter=s>a</tool_call>" + block(second), both},
          {block(first) + "<tool_call><function=g><parameter=s>b</tool_call>", both},
          {unclosed + "b", R"(|f{"s": "a\nb...)"},
          {"<tool_call>\n<function=f>\nNo, " + block(second),
           "<tool_call>\n<function=f>\nNo, |g{\"s\": \"b\"}"},
          {function("unlisted", ""), function("unlisted", "")},
          {function("f", parameter("n", "1") + parameter("n", "2")), R"(|f{"n": 1, "n": 2})"},
      });
}

TEST(XmlCalls, KeepMarkupThatAValueQuotes) {
  const std::string example = block(function("g", parameter("s", "x") + parameter("n", "1")));
  for (const std::string& value : std::vector<std::string>{
           "\n  indented \n", "", "a < b <tool_call> c", "end with </parameter> always",
           "end with </parameter>", "use <parameter=n> here", "<function=g> calls g",
           "</function>\n</tool_call>\nends it", "Like so:\n" + example, example + " and " + example,
           "<parameter=x>1</parameter>\n<parameter=y>2</parameter>", "</parameter> closes <parameter=x>"}) {
    EXPECT_EQ(Parsers("", "qwen3_coder")
                  .brief(block(function("f", parameter("s", value) + parameter("b", "true")))),
              R"(|f{"s": )" + Json(value).dump() + R"(, "b": true})");
  }
}

TEST(InlineXmlCalls, KeepEveryByteOfAValue) {
  for (const std::string value :
       {"\n  indented \n", "", "7", "a < b <tool_call> c", "<b>x</b>", "</invoke> ends",
        "end with </arg_value> or </parameter> always", "</tool_call> ends it"}) {
    const std::string wanted = R"(|f{"s": )" + Json(value).dump() + R"(, "b": true})";
    Parsers("", "glm47")
        .expect({{glm("f" + arg("s", value) + arg("b", "true")), wanted},
                 {glm("f\n" + arg("s", value, "\n") + arg("b", "true", "\n")), wanted}});
    Parsers("", "minimax_m2")
        .expect({{minimax(invoke("f", named("s", value) + named("b", "true"))), wanted}});
  }
}

TEST(GlmCalls, AreRecoveredButNeverInvented) {
  const std::string unclosed = "<tool_call>f<arg_key>s</arg_key><arg_value>a";
  Parsers("", "glm45")
      .expect({
          {unclosed + "</tool_call>", R"(|f{"s": "a"})"},
          {unclosed + "</arg_value>", R"(|f{"s": "a"})"},
          {unclosed + "</arg_value> Now I explain.", R"( Now I explain.|f{"s": "a"})"},
          {unclosed + "</arg_value> and " + arg("n", "1") + " So.", R"( So.|f{"s": "a", "n": 1})"},
          {unclosed + arg("n", "1") + "</tool_call>", R"(|f{"s": "a", "n": 1})"},
          {unclosed + "</arg_value>" + glm("g"), R"(|f{"s": "a"}|g{})"},
          {glm(" f \n<arg_key> n </arg_key> <arg_value>1</arg_value>"), R"(|f{"n": 1})"},
          {"A" + glm("unlisted" + arg("n", "1")) + " B", R"(A B|unlisted{"n": "1"})"},
          {"用" + glm("和") + "包住", "用" + glm("和") + "包住"},
          {glm("no name" + arg("n", "1")), glm("no name" + arg("n", "1"))},
          {glm("") + glm("g"), glm("") + "|g{}"},
      });
}

TEST(MiniMaxCalls, AreReadInEverySpelling) {
  const std::string call = invoke("f", named("n", "1"));
  Parsers("", "minimax_m2")
      .expect({
          {"A\n" + minimax(call) + "\n" + minimax(call),
           "A\n"
           R"(|f{"n": 1}|f{"n": 1})"},
          {"<minimax:tool_call><invoke name='f'><parameter name = n >1</ parameter></invoke>",
           R"(|f{"n": 1})"},
          {call, R"(|f{"n": 1})"},
          {R"(<invoke name="f">)" + named("n", "1") + "So.",
           "\nSo."
           R"(|f{"n": 1})"},
          {minimax(invoke("unlisted", "")), "|unlisted{}"},
          {invoke("unlisted", ""), invoke("unlisted", "")},
          {minimax("<invoke f>"), minimax("<invoke f>")},
      });
}

TEST(MistralCalls, HaveTheFormThatTheVocabularyShows) {
  const test::ScratchFolder folder;
  folder.write("tokenizer.json", read_file(test::tiny_checkpoint("qwen3-moe-bf16") / "tokenizer.json"));
  folder.write("tokenizer_config.json", R"({"additional_special_tokens": ["[TOOL_CALLS]", "[ARGS]"]})");
  const auto tokenizer = Tokenizer::load(folder.path());
  Parsers newer("", "mistral");
  newer.expect({{R"([TOOL_CALLS][{"name": "f", "arguments": {}, "id": "123456789"}])", "|f{}"}});
  newer.use.format = ReplyFormat(*tokenizer, "", "mistral").call_format();
  newer.expect({{R"(A[TOOL_CALLS]f[ARGS]{"n": 1}[TOOL_CALLS]g{} B)", R"(A B|f{"n": 1}|g{})"}});
}

TEST(Harmony, SortsMessagesByTheirHeaders) {
  const std::string commentary = "<|channel|>commentary<|message|>";
  Parsers("", "openai")
      .expect({
          {kAnalysis + "a" + kNext + kFinal + "b", "[a]b"},
          {kFinal + " b\n<|end|>", " b\n"},
          {"<|start|>assistant<|channel|>final <|constrain|>json<|message|>{}", "{}"},
          {kAnalysis + "a" + kNext + commentary + "b" + kNext + kAnalysis + "c" + kNext + kFinal + "d",
           "[a\nc]b\nd"},
          {kAnalysis + kNext + kAnalysis + "a<|end|>" + kFinal + "b", "[a]b"},
          {kAnalysis + "a<|start|>assistant" + kFinal + "b", "[a]b"},
          {" to=functions.f<|channel|>analysis<|constrain|>json<|message|> {'n': 1,}\n", R"(|f{"n": 1})"},
          {"<|channel|>commentary to=functions.f<|channel|>commentary<|message|>", "|f{}"},
          {addressed("g") + "{}", "|g{}"},
          {addressed("functions.unlisted") + "{}", "|unlisted{}"},
          {addressed("browser.search") + "{}", "[{}]"},
          {"<|channel|>analysis to=python code<|message|>1 + 1", "[1 + 1]"},
      });
}

TEST(Harmony, LosesNoTextOfAMalformedReply) {
  const std::string words(600, 'w');
  Parsers parsers("openai_gptoss", "");
  parsers.expect({
      {"Plain text.", "Plain text."},
      {"to", "to"},
      {kFinal + "It ends with <|end|>, after <|message|>. <|", "It ends with <|end|>, after <|message|>. <|"},
      {"<|channel|>final Hello", " Hello"},
      {kAnalysis + "a" + kNext + "Sorry.", "[a]Sorry."},
      {"<|channel|>analysis" + words + kNext + kFinal + "b", "[" + words + "]b"},
      {"<|channel|>analysis a" + kNext + kFinal + "b", "[ a]b"},
      {kAnalysis + "a" + kFinal + "b", "[a]b"},
      {kAnalysis + "a" + addressed("functions.f") + "{}", "[a]|f{}"},
      {kAnalysis + "a <|channel|> b" + kNext + kFinal + "c" + kFinal, "[a <|channel|> b]c" + kFinal},
      {kAnalysis + "a<|end|>\n<|start|>assistant\n" + kFinal + "b<|end|>\n", "[a]b"},
      {R"(<|channel|>commentary to=functions.f <|constrain|>json{"n": 1})", R"(|f{"n": 1})"},
      {R"( to=functions.f<|channel|>commentary json {"n": 1})" + kNext + kFinal + "b", R"(b|f{"n": 1})"},
      {"<|channel|>commentary to=functions.f", "|f{}"},
      {"<|channel|>commentary to=browser.search {}", "[ {}]"},
      {addressed("functions.f") + "oops", "oops"},
      {addressed("functions.f") + "{} more", " more|f{}"},
      {addressed("functions.f") + R"({"n": 1 "b": 2})", R"("b": 2}|f{"n": 1 ...)"},
  });
  for (const char* tail : {"<|end|>", "<|end|><|start|>", "<|end|><|start|>assistant<|channel|>fin"})
    EXPECT_EQ(parsers.brief(kAnalysis + "a" + tail, Ending::Cut), "[a]");

  parsers.use.streams = false;
  EXPECT_EQ(parsers.brief(addressed("functions.f") + R"({"s": "a)", Ending::Cut), R"({"s": "a)");
  parsers.use = {};
  EXPECT_EQ(parsers.brief(addressed("functions.f") + "{}"), "[{}]");
}

TEST(Harmony, ExcludesOtherParsers) {
  EXPECT_THAT([] { ReplyFormat(qwen(), "qwen3", "openai"); },
              ThrowsMessage<Error>(HasSubstr("--reasoning-parser: a model that writes OpenAI's harmony")));
}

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

TEST(ReasoningParser, GivesUpCallsThatEndTheReasoning) {
  const std::string call = hermes("f", "{}");
  Parsers("qwen3", "hermes")
      .expect({
          {"<think>a" + call, "[a]|f{}"},
          {"<think>a" + call + call + "\n</think>\nb", "[a]\n\nb|f{}|f{}"},
          {"a" + call + " b", "[a] b|f{}"},
          {"<think>a<tool_call> is it</think>b", "[a<tool_call> is it]b"},
          {"<think>" + call + " No.</think>b", "[" + call + " No.]b"},
          {"a</think>\n</think>b </think>", "[a]\nb </think>"},
          {"a</think>b.</think>c <think>d</think>", "[a]b.c <think>d</think>"},
          {"a</think>(</think>) <b></think></b>", "[a](</think>) <b></think></b>"},
          {"<think>a</thi", "[a</thi]"},
          {" <thi", "[ <thi]"},
      });
  EXPECT_EQ(Parsers("qwen3", "hermes").brief(call + " No", Ending::Cut), "[" + call + " No]");
  EXPECT_EQ(Parsers("granite", "").brief("Here is my answer"), "Here is my answer");
}

TEST(ReplyParser, TakesOnlyCallsThatAGrammarHeld) {
  Parsers parsers("qwen3", "hermes");
  parsers.use.grammar = CallGrammar::Alone;
  const std::string unheld = "<tool_call>{'name': 'f'}</tool_call>";
  parsers.expect({{"<think>" + unheld + "</think>{}", "[" + unheld + "]{}"},
                  {"[\"" + unheld + "\"]", "[\"" + unheld + "\"]"},
                  {"<think>a" + hermes("f", "{}"), "[a]|f{}"}});

  parsers.use.choice = ToolChoice::Required;
  const std::string two = R"([{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}])";
  parsers.expect({{two, "|f{}|g{}"}, {"[{", "[{"}});
  parsers.use.parallel_calls = false;
  EXPECT_EQ(parsers.brief(two), "|f{}");
}

TEST(ReplyParser, StreamsArgumentsAsTheyAreWritten) {
  const std::string words(100, 'w');
  const std::array<std::string, 3> starts[] = {
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": ")", R"({"s": ")"},
      {"kimi_k2", R"(<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"s": ")", R"({"s": ")"},
      {"glm47", "<tool_call>f<arg_key>s</arg_key><arg_value>", R"({"s": ")"},
      {"minimax_m2", R"(<invoke name="f"><parameter name="s">)", R"({"s": ")"},
      {"qwen3_coder", "<tool_call>\n<function=f>\n<parameter=maybe>\nA ", R"({"maybe": "A )"},
      {"qwen3_coder", "<tool_call>\n<function=f>\n<parameter=list>\n[\"", R"({"list": [")"}};
  for (const auto& [tools, start, arguments] : starts) {
    CallParser parser(Parsers("", tools).use);
    EXPECT_EQ(parser.push(start + words).tool_calls.at(0).arguments, arguments + words);
    EXPECT_EQ(parser.push("more"), (ReplyDelta{.tool_calls = {{0, "", "more"}}}));
  }
}

TEST(ReplyParser, GivesABrokenCallAsContentUnlessItStreams) {
  const std::string kimi = "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>";
  const std::array<std::string, 3> cases[] = {
      {"glm47", "<tool_call>f<arg_key>s</arg_key><arg_value>a", glm("g")},
      {"hermes", hermes("f", R"({"s": "say "hi""})"), hermes("g", "{}")},
      {"kimi_k2", kimi + R"({"s": "a" b})", "<|tool_call_begin|>functions.g:1<|tool_call_argument_begin|>{}"},
      {"qwen3_coder", "<tool_call>\n<function=f>\n<parameter=s>\na", block(function("g", ""))}};
  for (const auto& [tools, broken, whole] : cases) {
    Parsers parsers("", tools);
    parsers.use.streams = false;
    EXPECT_EQ(parsers.brief(broken, Ending::Cut), broken);
    parsers.expect({{broken + whole, broken + "|g{}"}, {whole + broken, broken + "|g{}"}});
  }
}

TEST(ReplyParser, NeverCompletesACallThatIsCutShort) {
  for (const Sample& sample : samples()) {
    const Parsers parsers("", sample.tools == "pangu" ? "" : sample.tools);
    for (std::size_t size = 0; size < sample.calls.size(); ++size) {
      for (const ToolCallDelta& call : parsers.parse(sample.calls.substr(0, size), Ending::Cut).tool_calls) {
        ASSERT_EQ(call.completes, Json::accept(call.arguments)) << sample.calls.substr(0, size);
        const std::string whole = call.index == 0 ? kArguments : "{}";
        ASSERT_TRUE(call.completes ? call.arguments == whole : call.arguments.starts_with('{'))
            << call.arguments;
      }
    }
  }
}

std::size_t character_start(std::string_view text, std::size_t position) {
  while (position < text.size() && (text[position] & 0xC0) == 0x80) ++position;
  return std::min(position, text.size());
}

// Cuts `text` short, or replaces segments of it with segments of `donor`.
std::string mangled(std::string text, std::string_view donor, std::mt19937& random) {
  const auto segment = [&](std::string_view of, std::size_t longest) {
    const std::size_t start = character_start(of, random() % (of.size() + 1));
    return std::pair(start, character_start(of, start + random() % longest) - start);
  };
  for (int edits = random() % 4; edits > 0; --edits) {
    const auto [start, size] = segment(text, random() % 4 ? 4 : 30);
    const auto [donor_start, donor_size] = segment(donor, random() % 2 ? 3 : 60);
    text.replace(start, size, donor.substr(donor_start, donor_size));
  }
  if (random() % 3 == 0) text.resize(segment(text, 1).first);
  return text;
}

TEST(ReplyParser, GivesTheSameReplyHoweverTheTextIsDivided) {
  std::mt19937 random(5);
  for (const Sample& sample : samples()) {
    const Parsers both[] = {{"", sample.tools}, {sample.reasoning, sample.tools}};
    const std::string original = sample.thought + sample.calls;
    for (int round = 0; round < 600; ++round) {
      const auto& [format, use] = both[round % 2];
      const std::string text = mangled(original, original, random);
      const Ending ending = random() % 2 ? Ending::Natural : Ending::Cut;
      const ReplyDelta whole = test::parse_reply(format, use, text, ending, [&] { return text.size(); });
      if (!format.parses_reasoning() && whole.tool_calls.empty()) {
        ASSERT_EQ(whole.content, text);
      }
      for (const ToolCallDelta& call : whole.tool_calls)
        ASSERT_EQ(call.completes, Json::accept(call.arguments)) << text;

      ToolUse unstreamed = use;
      unstreamed.streams = false;
      const ReplyDelta held = test::parse_reply(format, unstreamed, text, ending, [] { return 3; });
      ASSERT_EQ(std::ssize(held.tool_calls),
                std::ranges::count(whole.tool_calls, true, &ToolCallDelta::completes))
          << text;
      if (!format.parses_reasoning() && held.tool_calls.empty()) {
        ASSERT_EQ(held.content, text);
      }

      const std::size_t longest = random() % 2 ? 2 : 40;
      std::size_t end = 0;
      const auto next_size = [&] {
        const std::size_t start = std::exchange(end, character_start(text, end + random() % longest));
        return end - start;
      };
      const auto check = [&](const ReplyDelta& delta) {
        ASSERT_TRUE(utf8::is_valid(delta.reasoning) && utf8::is_valid(delta.content)) << text;
        for (const ToolCallDelta& call : delta.tool_calls)
          ASSERT_TRUE(utf8::is_valid(call.arguments)) << text;
      };
      ASSERT_EQ(test::parse_reply(format, use, text, ending, next_size, check), whole) << text;
    }
  }
}

// Time quadratic in these lengths would exceed the suite's time limit.
TEST(ReplyParser, ReadsLongTextsWholeAndInSmallPieces) {
  const std::array<std::string, 4> cases[] = {
      {"qwen3", "hermes", "", "  "},
      {"qwen3", "hermes", "", "<tool_call>{\""},
      {"", "hermes", "<tool_call>{'", "<tool_call>{\""},
      {"", "kimi_k2", "", "<|tool_call_begin|> "},
      {"", "glm47", "<tool_call>f<arg_key>s</arg_key><arg_value>", "</arg_value> x<arg_key>"},
      {"", "openai", "", "<|channel|>"},
      {"", "openai", addressed("f"), " "},
      {"", "openai", "", kAnalysis + "<|end|>"},
      {"", "qwen3_coder", "<function=f><parameter=s>", "</parameter>   x"},
      {"", "qwen3_coder", "", "<function=f>\n<parameter=s>\na\n"}};
  for (const auto& [reasoning, tools, start, piece] : cases) {
    const auto [format, use] = Parsers(reasoning, tools);
    std::string text = start;
    while (text.size() < 400'000) text += piece;
    const ReplyDelta whole =
        test::parse_reply(format, use, text, Ending::Natural, [&] { return text.size(); });
    EXPECT_TRUE(test::parse_reply(format, use, text, Ending::Natural, [] { return 3; }) == whole) << piece;
  }
}

TEST(ReplyFormat, DecidesWhetherAReplyReasons) {
  const auto reasoning = [](std::string_view parser, const std::string& last_turn,
                            std::optional<bool> thinking) {
    const std::string prompt =
        "<|im_start|>assistant\n<think>a</think>b<|im_end|>\n<|im_start|>assistant\n" + last_turn;
    return ReplyFormat(qwen(), parser, "").reasoning(qwen().encode(prompt, false), thinking);
  };
  EXPECT_EQ(reasoning("qwen3", "", {}), Reasoning::Expected);
  EXPECT_EQ(reasoning("qwen3", "", false), Reasoning::None);
  EXPECT_EQ(reasoning("qwen3", "<think>\n\n</think>\n\nOnce", {}), Reasoning::None);
  EXPECT_EQ(reasoning("qwen3", "<think>\n", false), Reasoning::Open);
  EXPECT_EQ(reasoning("deepseek_v3", "", {}), Reasoning::None);
  EXPECT_EQ(reasoning("deepseek_v3", "", true), Reasoning::Expected);
  EXPECT_EQ(reasoning("", "<think>", true), Reasoning::None);
}

TEST(ReplyFormat, TakesPangusMarkersFromTheVocabulary) {
  const auto closer = [](const Tokenizer& tokenizer) {
    return ReplyFormat(tokenizer, "pangu", "").reasoning_rules(Reasoning::Open, {}, false).closers[0];
  };
  EXPECT_EQ(closer(pangu()), "[unused17]");
  EXPECT_EQ(closer(qwen()), "</think>");
  EXPECT_EQ(pangu().decode(marker_tokens(pangu()), false), "[unused11][unused12][unused16][unused17]");
}

TEST(ParserNames, AreListedWhenOneIsUnknown) {
  EXPECT_THAT([] { check_reasoning_parser("glm99"); },
              ThrowsMessage<Error>(HasSubstr("'glm99'; the known ones are deepseek_r1, deepseek_v3, glm45")));
  EXPECT_THAT([] { ReplyFormat(qwen(), "", "qwen3"); },
              ThrowsMessage<Error>(HasSubstr("--tool-call-parser")));
}

}  // namespace
}  // namespace moesaic
