#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "core/error.h"
#include "core/files.h"
#include "support/paths.h"
#include "text/jinja/template.h"
#include "text/parsers/parser_names.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

void PrintTo(const ReplyDelta& delta, std::ostream* out) {
  *out << "reasoning <" << delta.reasoning << "> content <" << delta.content << ">";
  for (const ToolCallDelta& call : delta.tool_calls)
    *out << " call " << call.index << ' ' << call.name << call.arguments;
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

const ToolUse kAuto{.choice = ToolChoice::Auto, .tools = {{"f", R"({"properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"}, "list": {"type": "array"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})"}}};

struct Parsers {
  std::string_view reasoning;
  std::string_view tools;
  ToolUse use = kAuto;

  std::unique_ptr<ReplyParser> make() const {
    return ReplyFormat(reasoning == "pangu" ? pangu() : qwen(), reasoning, tools).parser(true, use);
  }

  ReplyDelta parse(std::string_view text) const {
    const auto parser = make();
    ReplyDelta whole = parser->push(text);
    whole.append(parser->finish());
    return whole;
  }
};

const Parsers kHermes{"", "hermes"};
const Parsers kXml{"", "qwen3_coder"};

// Each sample holds these two calls. The first one's argument looks like markup.
const std::vector<ToolCallDelta> kTwoCalls = {
    {0, "f", R"({"s": "北京 \"</tool_call>[unused12]```", "n": 2})"}, {1, "g", "{}"}};

struct Sample {
  Parsers parsers;
  std::string text;
};

std::vector<Sample> samples() {
  const std::string& arguments = kTwoCalls[0].arguments;
  const std::string f = R"({"name": "f", "arguments": )" + arguments + "}";
  const std::string g = R"({"parameters": {}, "name": "g"})";
  return {
      {{"qwen3", "hermes"},
       "<think>想 <</think>好<tool_call>\n" + f + "\n</tool_call>\n<tool_call>\n" + g + "\n</tool_call>\n"},
      {{"pangu", "pangu"}, "[unused16]想 <[unused17]好[unused11][" + f + ", " + g + "][unused12]"},
      {{"pangu", "pangu"}, "想 <[unused17]好[unused11][" + f + "][unused12] [unused11][" + g + "]"},
      {{"deepseek_r1", "deepseek_v3"},
       "想 <</think>好<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" +
           arguments +
           "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>g\n```json\n{}\n```<"
           "｜tool▁call▁end｜>"
           "<｜tool▁calls▁end｜>"},
      {{"deepseek_v3", "deepseek_v31"},
       "想 <</think>好<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>" + arguments +
           "<｜tool▁call▁end｜><｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜><"
           "｜tool▁calls▁end｜>"},
      {{"qwen3", "qwen3_xml"},
       "\n<think>想 <</think>好<tool_call>\n<function=f>\n<parameter=s>\n北京 "
       "\"</tool_call>[unused12]```\n</parameter>\n"
       "<parameter=n>\n2\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=g>\n</function>\n</"
       "tool_call>"},
  };
}

TEST(ReplyParser, ReadsEveryFormat) {
  for (const auto& [parsers, text] : samples())
    EXPECT_EQ(parsers.parse(text), (ReplyDelta{"想 <", "好", kTwoCalls})) << text;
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
  };
  for (const auto& [file, parser, first, end] : templates) {
    const bool takes_text = std::string_view(parser) == "deepseek_v3";
    const std::string call =
        fmt::format(R"({{"type": "function", "function": {{"name": "f", "arguments": {}}}}})",
                    takes_text ? Json(arguments).dump() : arguments);
    const std::string chat =
        fmt::format(R"({{"bos_token": "", "messages": [{{"role": "user", "content": "Hi"}},
        {{"role": "assistant", "content": {0}, "tool_calls": [{1}, {1}]}}]}})",
                    takes_text ? "null" : "\"\"", call);
    const std::string text = jinja::Template(read_file(*folder / file)).render(parse_json(chat, "chat"), {});
    const std::string calls = text.substr(0, text.rfind(end)).substr(text.find(first));
    EXPECT_EQ((Parsers{"", parser}.parse(calls)),
              (ReplyDelta{.tool_calls = {{0, "f", arguments}, {1, "f", arguments}}}))
        << calls;
  }
}

TEST(ReplyParser, TakesAllAsReasoningWithoutACloser) {
  const std::string text = R"(a <tool_call>{"name": "f"}</tool_call></thi)";
  EXPECT_EQ((Parsers{"qwen3", "hermes"}.parse("<think>" + text)), (ReplyDelta{.reasoning = text}));
  EXPECT_EQ((Parsers{"qwen3", ""}.parse(" <thi")), (ReplyDelta{.reasoning = " <thi"}));
}

TEST(ReplyParser, LeavesMarkersAloneUnlessAskedToParse) {
  const std::string text = samples()[0].text;
  EXPECT_EQ(Parsers{}.parse(text), (ReplyDelta{.content = text}));
  EXPECT_EQ((Parsers{"", "hermes", {}}.parse(text)), (ReplyDelta{.content = text}));
  EXPECT_EQ(ReplyFormat(qwen(), "qwen3", "").parser(false, {})->push(text), (ReplyDelta{.content = text}));
}

TEST(ReplyParser, GivesBackWhatDoesNotParse) {
  const std::string good = R"(<tool_call>{"name": "g"}</tool_call>)";
  const std::string deep =
      R"({"name": "f", "arguments": {"a": )" + std::string(200, '[') + std::string(200, ']') + "}}";
  for (const std::string body : {"", "{", "[]", R"({"name": 1})", R"({"name": ""})",
                                 R"({"name": "f", "arguments": 3})", R"({"name": "f)", deep.c_str()}) {
    const std::string bad = " \n<tool_call>" + body + "</tool_call>" + good;
    EXPECT_EQ(kHermes.parse(bad), (ReplyDelta{.content = bad}));
    EXPECT_EQ(kHermes.parse(good + bad), (ReplyDelta{"", bad, {{0, "g", "{}"}}}));
  }
  EXPECT_EQ(kHermes.parse(" \n<tool_"), (ReplyDelta{.content = " \n<tool_"}));
  EXPECT_EQ(kHermes.parse(" \n"), (ReplyDelta{.content = " \n"}));
}

TEST(ReplyParser, StreamsTextAtOnceAndACallWhenItsBlockEnds) {
  const auto parser = Parsers{"qwen3", "hermes"}.make();
  EXPECT_EQ(parser->push("<think>a <"), (ReplyDelta{.reasoning = "a "}));
  EXPECT_EQ(parser->push(R"(b</think>c<tool_call>{"name": "f"})"), (ReplyDelta{"<b", "c"}));
  EXPECT_EQ(parser->push("</tool_call>\n<tool_call>"), (ReplyDelta{.tool_calls = {{0, "f", "{}"}}}));
  EXPECT_EQ(parser->push(R"({"name": "g", "arguments": "{\"a\":1}"}</tool_call> Done)"),
            (ReplyDelta{"", " Done", {{1, "g", R"({"a": 1})"}}}));
}

TEST(ReplyParser, TypesXmlValuesByTheSchema) {
  const auto value_of = [](const std::string& key, const std::string& text) {
    const std::string call =
        "<tool_call><function=f><parameter=" + key + ">\n" + text + "\n</parameter></function>";
    return parse_json(kXml.parse(call).tool_calls.at(0).arguments, "arguments")[key].dump();
  };
  EXPECT_EQ(value_of("s", "\n null </parameter>\n"), R"("\n null </parameter>\n")");
  EXPECT_EQ(value_of("s", "true"), R"("true")");
  EXPECT_EQ(value_of("n", "-3"), "-3");
  EXPECT_EQ(value_of("n", "three"), R"("three")");
  EXPECT_EQ(value_of("b", "False"), "false");
  EXPECT_EQ(value_of("maybe", "null"), "null");
  EXPECT_EQ(value_of("maybe", "12"), R"("12")");
  EXPECT_EQ(value_of("unlisted", "12"), R"("12")");
}

TEST(ReplyParser, ReadsWhatTheGrammarsOfToolChoiceGive) {
  const std::string two = R"([{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}])";
  Parsers parsers{"qwen3", "", {.choice = ToolChoice::Required}};
  EXPECT_EQ(parsers.parse("a</think>" + two), (ReplyDelta{"a", "", {{0, "f", "{}"}, {1, "g", "{}"}}}));
  EXPECT_EQ(parsers.parse("a</think>[{"), (ReplyDelta{"a", "[{"}));
  parsers.use.parallel_calls = false;
  EXPECT_EQ(parsers.parse("</think>" + two), (ReplyDelta{.tool_calls = {{0, "f", "{}"}}}));

  const auto named = Parsers{"qwen3", "", {ToolChoice::Named, kAuto.tools}}.make();
  EXPECT_EQ(named->push("a</think>"), (ReplyDelta{.reasoning = "a"}));
  EXPECT_EQ(named->push("{"), (ReplyDelta{.tool_calls = {{0, "f", "{"}}}));
  EXPECT_EQ(named->push("}"), (ReplyDelta{.tool_calls = {{0, "", "}"}}}));
}

std::size_t character_start(std::string_view text, std::size_t position) {
  while (position < text.size() && (text[position] & 0xC0) == 0x80) ++position;
  return std::min(position, text.size());
}

// Cuts `text` short, or replaces stretches of it with stretches of `donor`.
std::string mangled(std::string text, std::string_view donor, std::mt19937& random) {
  const auto stretch = [&](std::string_view of, std::size_t longest) {
    const std::size_t start = character_start(of, random() % (of.size() + 1));
    return std::pair(start, character_start(of, start + random() % longest) - start);
  };
  for (int edits = random() % 4; edits > 0; --edits) {
    const auto [start, size] = stretch(text, 4);
    const auto [donor_start, donor_size] = stretch(donor, random() % 2 ? 3 : 60);
    text.replace(start, size, donor.substr(donor_start, donor_size));
  }
  if (random() % 3 == 0) text.resize(stretch(text, 1).first);
  return text;
}

TEST(ReplyParser, GivesTheSameReplyHoweverTheTextIsDivided) {
  std::mt19937 random(5);
  const std::vector<Sample> all = samples();
  for (int round = 0; round < 3000; ++round) {
    Parsers parsers = all[round % all.size()].parsers;
    if (random() % 2) parsers.reasoning = {};
    const std::string& original = all[round % all.size()].text;
    const std::string text = mangled(original, original, random);
    const ReplyDelta whole = parsers.parse(text);
    if (parsers.reasoning.empty() && whole.tool_calls.empty()) {
      ASSERT_EQ(whole.content, text);
    }
    for (const ToolCallDelta& call : whole.tool_calls)
      ASSERT_TRUE(parse_json(call.arguments, text).is_object());

    const auto parser = parsers.make();
    const std::size_t longest = random() % 2 ? 2 : 40;
    ReplyDelta joined;
    for (std::string_view rest = text; !rest.empty();) {
      const std::size_t size = character_start(rest, random() % longest);
      const ReplyDelta delta = parser->push(rest.substr(0, size));
      ASSERT_TRUE(utf8::is_valid(delta.reasoning) && utf8::is_valid(delta.content)) << text;
      joined.append(delta);
      rest.remove_prefix(size);
    }
    joined.append(parser->finish());
    ASSERT_EQ(joined, whole) << text;
  }
}

// Time quadratic in these lengths would pass the suite's time limit.
TEST(ReplyParser, ReadsMegabytesInSmallPieces) {
  const std::tuple<Parsers, std::string_view, std::string_view> cases[] = {
      {{"qwen3"}, "", "  "},
      {kHermes, "", "  "},
      {kHermes, "<tool_call>\"", "</tool_call>"},
      {kXml, "<tool_call>", " </tool_call>"}};
  for (const auto& [parsers, start, piece] : cases) {
    const auto parser = parsers.make();
    ReplyDelta whole = parser->push(start);
    const std::size_t count = 2'000'000 / piece.size();
    for (std::size_t i = 0; i < count; ++i) whole.append(parser->push(piece));
    whole.append(parser->finish());
    EXPECT_EQ(whole.reasoning.size() + whole.content.size(), start.size() + count * piece.size());
  }
}

TEST(ReplyFormat, DecidesWhetherAReplyReasons) {
  const auto reasons = [](std::string_view parser, const std::string& last_turn,
                          std::optional<bool> thinking) {
    const std::string prompt =
        "<|im_start|>assistant\n<think>a</think>b<|im_end|>\n<|im_start|>assistant\n" + last_turn;
    return ReplyFormat(qwen(), parser, "").reasons(qwen().encode(prompt, false), thinking);
  };
  EXPECT_TRUE(reasons("qwen3", "", {}));
  EXPECT_FALSE(reasons("qwen3", "", false));
  EXPECT_FALSE(reasons("qwen3", "<think>\n\n</think>\n\nOnce", {}));
  EXPECT_TRUE(reasons("qwen3", "<think>\n", false));
  EXPECT_FALSE(reasons("deepseek_v3", "", {}));
  EXPECT_TRUE(reasons("deepseek_v3", "", true));
  EXPECT_FALSE(reasons("", "<think>", true));
}

TEST(ReplyFormat, TakesPangusMarkersFromTheVocabulary) {
  EXPECT_EQ(ReplyFormat(pangu(), "pangu", "").reasoning_end(), "[unused17]");
  EXPECT_EQ(ReplyFormat(qwen(), "pangu", "").reasoning_end(), "</think>");
  EXPECT_EQ(pangu().decode(marker_tokens(pangu()), false), "[unused11][unused12][unused16][unused17]");
}

TEST(ParserNames, AreListedWhenOneIsUnknown) {
  EXPECT_THAT(
      [] { check_reasoning_parser("glm45"); },
      ThrowsMessage<Error>(HasSubstr("'glm45'; the known ones are deepseek_r1, deepseek_v3, pangu, qwen3")));
  EXPECT_THAT([] { ReplyFormat(qwen(), "", "qwen3"); },
              ThrowsMessage<Error>(HasSubstr("--tool-call-parser")));
}

}  // namespace
}  // namespace moesaic
