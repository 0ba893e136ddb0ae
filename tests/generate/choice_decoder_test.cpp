#include "generate/choice_decoder.h"

#include <gtest/gtest.h>

#include <random>
#include <regex>

#include "support/paths.h"
#include "text/parsers/reply_format.h"

namespace moesaic {
namespace {

// A choice's outputs, joined.
struct JoinedChoice {
  explicit JoinedChoice(const std::vector<ChoiceOutput>& outputs = {}) { add(outputs); }

  void add(const std::vector<ChoiceOutput>& outputs) {
    for (const ChoiceOutput& output : outputs) {
      text += output.raw_text;
      events.insert(events.end(), output.events.begin(), output.events.end());
      usage = output.usage;
      if (output.finish()) finish = *output.finish();
    }
  }

  ReplyDelta parts() const {
    BlockJoiner joiner;
    joiner.add(events);
    return joiner.take();
  }

  // Spells the events as in "R(a)T(b)C:f({})!.". "!" marks a call that broke off, and "." the finish.
  std::string outline() const {
    std::string spelled;
    std::optional<BlockKind> open;
    for (const ReplyEvent& event : events) {
      if (const auto* start = std::get_if<BlockStart>(&event)) {
        EXPECT_EQ(std::exchange(open, start->kind), std::nullopt);
        EXPECT_EQ(start->call_id.empty(), start->kind != BlockKind::ToolCall);
        spelled += "RTC"[static_cast<int>(start->kind)];
        spelled += start->call_name.empty() ? "(" : ':' + start->call_name + '(';
      } else if (const auto* delta = std::get_if<BlockDelta>(&event)) {
        EXPECT_EQ(open, delta->kind);
        EXPECT_NE(delta->text, "");
        spelled += delta->text;
      } else if (const auto* end = std::get_if<BlockEnd>(&event)) {
        EXPECT_EQ(std::exchange(open, std::nullopt), end->kind);
        spelled += end->broke_off ? ")!" : ")";
      } else {
        spelled += '.';
      }
    }
    return spelled;
  }

  std::string text;
  std::vector<ReplyEvent> events;
  Usage usage;
  std::optional<Finish> finish;
};

TEST(ChoiceDecoder, AStopStringDiscardsTheRestOfItsStep) {
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  RequestUpdate update{.finish = FinishReason::Length};
  for (const TokenId token : tokenizer->encode("Once upon a time there was", false)) {
    update.tokens.push_back({token});
  }

  ChoiceDecoder decoder(*tokenizer, {}, {.stop_strings = {"on a"}});
  const JoinedChoice output(decoder.decode(update));

  EXPECT_EQ(output.text, "Once up");
  EXPECT_EQ(output.usage.generated_tokens, tokenizer->encode("Once upon a", false).size());
  EXPECT_EQ(output.finish->reason, FinishReason::Stop);
  EXPECT_EQ(std::get<std::string>(output.finish->stop_reason), "on a");
}

TEST(ChoiceDecoder, OnlyTheLastTokenOfAStepIsTheStopToken) {
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  RequestUpdate update{.finish = FinishReason::Stop};
  for (const TokenId token : tokenizer->encode("Once upon a time.", false)) update.tokens.push_back({token});

  const JoinedChoice output(ChoiceDecoder(*tokenizer, {}, {}).decode(update));

  EXPECT_EQ(output.text, "Once upon a time");
  EXPECT_EQ(std::get<TokenId>(output.finish->stop_reason), update.tokens.back().token);
}

struct Script {
  ToolChoice choice = ToolChoice::Auto;
  bool streams_calls = true;
  bool byte_tokens = true;  // Otherwise the text comes in the tokenizer's own tokens.
};

// Decodes a reply that is cut off after `text`.
JoinedChoice decode_with_reasoning(std::string_view text, const TextOptions& options = {},
                                   Script script = {}) {
  static const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  static const ReplyFormat format(*tokenizer, "qwen3", "hermes");
  const ToolUse use{.choice = script.choice,
                    .tools = {{"f"}},
                    .format = format.call_format(),
                    .streams = script.streams_calls};
  RequestUpdate update{.finish = FinishReason::Length};
  const std::size_t stride = script.byte_tokens ? 1 : text.size();
  for (std::size_t at = 0; at < text.size(); at += stride) {
    for (const TokenId token : tokenizer->encode(text.substr(at, stride), false))
      update.tokens.push_back({token});
  }
  ChoiceParsers parsers{
      .reasoning = std::make_unique<ReasoningParser>(format.reasoning_rules(Reasoning::Expected, use, false)),
      .reasoning_end = "</think>",
      .answer = format.answer_parser(Reasoning::Expected, use, false),
      .tool_choice = script.choice};
  return JoinedChoice(ChoiceDecoder(*tokenizer, {}, options, std::move(parsers)).decode(update));
}

const std::string kCall = R"(<tool_call>{"name": "f", "arguments": {"a":1}}</tool_call>)";

TEST(ChoiceDecoder, BlocksComeInTheOrderThatTheModelWroteThem) {
  const std::string text = "<think>a</think>b" + kCall + "c" + kCall + kCall + "d";
  for (const bool streams_calls : {false, true}) {
    const JoinedChoice choice = decode_with_reasoning(text, {}, {.streams_calls = streams_calls});
    EXPECT_EQ(choice.outline(), R"(R(a)T(b)C:f({"a":1})T(c)C:f({"a":1})C:f({"a":1})T(d).)");
    EXPECT_EQ(choice.text, text);
    EXPECT_EQ(choice.parts().tool_calls.at(2).index, 2);
  }
}

TEST(ChoiceDecoder, TextThatIsReleasedAtOnceKeepsItsOrder) {
  // All of the answer may yet grow into the stop string, so it reaches the parser with the last token.
  const std::string answer = "b" + kCall + "c" + kCall;
  const JoinedChoice choice = decode_with_reasoning("a</think>" + answer, {.stop_strings = {answer + "x"}});
  EXPECT_EQ(choice.outline(), R"(R(a)T(b)C:f({"a":1})T(c)C:f({"a":1}).)");
}

TEST(ChoiceDecoder, ACallThatIsCutOffSaysSoOrIsText) {
  const std::string cut = R"(<tool_call>{"name": "f", "arguments": {"a":1,)";
  const JoinedChoice streamed = decode_with_reasoning("</think>" + cut);
  EXPECT_TRUE(std::regex_match(streamed.outline(), std::regex(R"(C:f\(\{"a":1,?\)!\.)")))
      << streamed.outline();
  EXPECT_FALSE(streamed.finish->chose_tools);
  EXPECT_EQ(decode_with_reasoning("</think>" + cut, {}, {.streams_calls = false}).outline(),
            "T(" + cut + ").");
  EXPECT_EQ(decode_with_reasoning("a</think>{", {}, {.choice = ToolChoice::Named}).outline(), "R(a)C:f({)!.");
  EXPECT_EQ(decode_with_reasoning("").outline(), ".");
}

TEST(ChoiceDecoder, AnyReplyGivesWellOrderedEventsHoweverItIsTokenized) {
  const std::string pieces[] = {
      "<think>", "</think>", "<tool_call>", "</tool_call>", kCall, kCall.substr(0, 42), "\n", "once ", "}"};
  const std::regex order(R"((R\([^()]+\))?(T\([^()]+\)|C:f\([^()]*\)!?)*\.)");
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string text;
    for (int count = trial % 8; count > 0; --count) text += pieces[random() % std::size(pieces)];
    const bool streams_calls = random() % 2 == 0;
    const std::string outline = decode_with_reasoning(text, {}, {.streams_calls = streams_calls}).outline();
    ASSERT_TRUE(std::regex_match(outline, order)) << text << '\n' << outline;
    ASSERT_EQ(
        decode_with_reasoning(text, {}, {.streams_calls = streams_calls, .byte_tokens = false}).outline(),
        outline);
  }
}

TEST(ChoiceDecoder, StopStringsApplyToTheAnswerUnlessTheyHoldTheEndOfReasoning) {
  const std::string text = "<think>a: b\n</think>\n\nc: d\ne";
  const std::array<std::string, 3> cases[] = {{":", "a: b\n", "\n\nc"},
                                              {"\n", "a: b\n", "\n\nc: d"},
                                              {"think", "a: b\n", "\n\nc: d\ne"},
                                              {"</think>", "a: b\n", ""},
                                              {"\n</think>", "a: b", ""}};
  for (const auto& [stop, reasoning, content] : cases) {
    const JoinedChoice output = decode_with_reasoning(text, {.stop_strings = {stop}});
    EXPECT_EQ(output.parts().reasoning, reasoning) << stop;
    EXPECT_EQ(output.parts().content, content) << stop;
    EXPECT_EQ(output.finish->reason, stop == "think" ? FinishReason::Length : FinishReason::Stop) << stop;
  }
}

TEST(ChoiceDecoder, CountsTheTokensOfReasoningWithoutItsMarkersOrCalls) {
  for (const char* text :
       {"<think>a<bc</think>d", "a<bc</think>", "<think>a</t", R"(a<bc<tool_call>{"name": "f"})"})
    EXPECT_EQ(decode_with_reasoning(text).usage.reasoning_tokens, 4U) << text;
}

// Cuts `text` at the first stop string that ends after `min_length` characters, by a plain search.
std::string cut_by_search(const std::string& text, const std::string& stop, std::size_t min_length) {
  return text.substr(0, text.find(stop, min_length + 1 - std::min(stop.size(), min_length + 1)));
}

TEST(ChoiceDecoder, StopStringsAndMinTokensIgnoreHowTokensFallIntoSteps) {
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  std::mt19937 random(1);
  const auto letters = [&](std::size_t count) {
    std::string text;
    while (text.size() < count) text += "ab"[random() % 2];
    return text;
  };
  for (int trial = 0; trial < 500; ++trial) {
    const std::string text = letters(16);
    const std::string stop = letters(1 + random() % 4);
    const int min_tokens = static_cast<int>(random() % 17);

    ChoiceDecoder decoder(*tokenizer, {}, {.stop_strings = {stop}, .min_tokens = min_tokens});
    JoinedChoice reply;
    for (std::size_t next = 0; !reply.finish;) {
      RequestUpdate update;
      for (const char letter : text.substr(next, 1 + random() % 5)) {
        update.tokens.push_back({tokenizer->encode({&letter, 1}, false).at(0)});
      }
      next += update.tokens.size();
      if (next == text.size()) update.finish = FinishReason::Length;
      reply.add(decoder.decode(update));
    }
    ASSERT_EQ(reply.text, cut_by_search(text, stop, min_tokens)) << text << ' ' << stop << ' ' << min_tokens;
  }
}

}  // namespace
}  // namespace moesaic
