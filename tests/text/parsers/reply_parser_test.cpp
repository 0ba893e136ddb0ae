#include <nlohmann/json.hpp>
#include <random>

#include "core/io/files.h"
#include "core/json.h"
#include "text/jinja/template.h"
#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

// These tests hold for every format alike.
namespace moesaic::test {
namespace {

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
  const std::string invokes =
      dsml_invoke("f", dsml_parameter("s", true, text) + dsml_parameter("n", false, "2")) +
      dsml_invoke("g", "\n");
  return {
      {"deepseek_v3", "deepseek_v32", thought, dsml(invokes, "function_calls")},
      {"deepseek_v4", "deepseek_v4", "想 <</think>好", dsml(invokes)},
      {"minimax_m3", "minimax_m3", "<mm:think>想 <</mm:think>好",
       m3(m3_invoke("f", element("s", text) + element("n", "2")) + m3_invoke("g", ""))},
      {"qwen4", "qwen4", thought,
       block(function("f", parameter("s", text) + parameter("n", "2")) + "\n" + function("g", ""))},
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
  const auto folder = shared_data("chat-templates");
  if (!folder) GTEST_SKIP() << "../shared/data/chat-templates is absent";
  const std::string arguments = R"({"s": "7", "n": 7, "b": true, "list": [1, "北"]})";
  const std::tuple<const char*, const char*, const char*, const char*> templates[] = {
      {"Qwen-Qwen3-0.6B.jinja", "hermes", "<tool_call>", "<|im_end|>"},
      {"Qwen3-Coder.jinja", "qwen3_coder", "<tool_call>", "<|im_end|>"},
      {"deepseek-ai-DeepSeek-V3.jinja", "deepseek_v3", "<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"},
      {"deepseek-ai-DeepSeek-V3.1.jinja", "deepseek_v31", "<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"},
      {"GLM-4.7-Flash.jinja", "glm47", "<tool_call>", "<|none|>"},
      {"GLM-5.2.jinja", "glm47", "<tool_call>", "<|none|>"},
      {"deepseek-ai-DeepSeek-V4.jinja", "deepseek_v4", "<｜DSML｜tool_calls>", "<｜end▁of▁sentence｜>"},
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

TEST(ReplyParser, StreamsArgumentsAsTheyAreWritten) {
  const std::string words(100, 'w');
  const std::array<std::string, 3> starts[] = {
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": ")", R"({"s": ")"},
      {"kimi_k2", R"(<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"s": ")", R"({"s": ")"},
      {"glm47", "<tool_call>f<arg_key>s</arg_key><arg_value>", R"({"s": ")"},
      {"deepseek_v4", R"(<｜DSML｜invoke name="f"><｜DSML｜parameter name="maybe" string="true">)",
       R"({"maybe": ")"},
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
      {"minimax_m3", kMark + "<invoke name=\"f\">" + kMark + "<s>a", m3(m3_invoke("g", ""))},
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
      const ReplyDelta whole = parse_reply(format, use, text, ending, [&] { return text.size(); });
      if (!format.parses_reasoning() && whole.tool_calls.empty()) {
        ASSERT_EQ(whole.content, text);
      }
      for (const ToolCallDelta& call : whole.tool_calls)
        ASSERT_EQ(call.completes, Json::accept(call.arguments)) << text;

      ToolUse unstreamed = use;
      unstreamed.streams = false;
      const ReplyDelta held = parse_reply(format, unstreamed, text, ending, [] { return 3; });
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
      ASSERT_EQ(parse_reply(format, use, text, ending, next_size, check), whole) << text;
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
      {"", "minimax_m3", kMark + "<invoke name=f>", " "},
      {"", "minimax_m3", kMark + "<invoke name=f>", element("s", "]<]")},
      {"", "openai", "", "<|channel|>"},
      {"", "openai", addressed("f"), " "},
      {"", "openai", "", kAnalysis + "<|end|>"},
      {"", "qwen3_coder", "<function=f><parameter=s>", "</parameter>   x"},
      {"", "qwen3_coder", "", "<function=f>\n<parameter=s>\na\n"}};
  for (const auto& [reasoning, tools, start, piece] : cases) {
    const auto [format, use] = Parsers(reasoning, tools);
    std::string text = start;
    while (text.size() < 400'000) text += piece;
    const ReplyDelta whole = parse_reply(format, use, text, Ending::Natural, [&] { return text.size(); });
    EXPECT_TRUE(parse_reply(format, use, text, Ending::Natural, [] { return 3; }) == whole) << piece;
  }
}

}  // namespace
}  // namespace moesaic::test
