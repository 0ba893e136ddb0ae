#include "generate/choice_decoder.h"

#include <gtest/gtest.h>

#include <random>

#include "support/paths.h"
#include "text/parsers/reply_format.h"

namespace moesaic {
namespace {

TEST(ChoiceDecoder, AStopStringDiscardsTheRestOfItsStep) {
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  RequestUpdate update{.finish = FinishReason::Length};
  for (const TokenId token : tokenizer->encode("Once upon a time there was", false)) {
    update.tokens.push_back({token});
  }

  ChoiceDecoder decoder(*tokenizer, {}, {.stop_strings = {"on a"}});
  const ChoiceOutput output = decoder.decode(update);

  EXPECT_EQ(output.text, "Once up");
  EXPECT_EQ(output.tokens.size(), tokenizer->encode("Once upon a", false).size());
  EXPECT_EQ(output.finish, FinishReason::Stop);
  EXPECT_EQ(std::get<std::string>(output.stop_reason), "on a");
}

TEST(ChoiceDecoder, OnlyTheLastTokenOfAStepIsTheStopToken) {
  const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  RequestUpdate update{.finish = FinishReason::Stop};
  for (const TokenId token : tokenizer->encode("Once upon a time.", false)) update.tokens.push_back({token});

  const ChoiceOutput output = ChoiceDecoder(*tokenizer, {}, {}).decode(update);

  EXPECT_EQ(output.text, "Once upon a time");
  EXPECT_EQ(std::get<TokenId>(output.stop_reason), update.tokens.back().token);
}

// The reply to `text`, which comes one byte to a token.
ChoiceOutput decode_with_reasoning(std::string_view text, const TextOptions& options) {
  static const auto tokenizer = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
  const ReplyFormat format(*tokenizer, "qwen3", "hermes");
  const ToolUse use{.choice = ToolChoice::Auto, .tools = {{"f"}}, .format = format.call_format()};
  RequestUpdate update{.finish = FinishReason::Length};
  for (const char& byte : text) update.tokens.push_back({tokenizer->encode({&byte, 1}, false).at(0)});
  ChoiceParsers parsers{
      .reasoning = std::make_unique<ReasoningParser>(format.reasoning_rules(Reasoning::Expected, use, false)),
      .reasoning_end = "</think>",
      .answer = format.answer_parser(Reasoning::Expected, use, false)};
  return ChoiceDecoder(*tokenizer, {}, options, std::move(parsers)).decode(update);
}

TEST(ChoiceDecoder, StopStringsApplyToTheAnswerUnlessTheyHoldTheEndOfReasoning) {
  const std::string text = "<think>a: b\n</think>\n\nc: d\ne";
  const std::array<std::string, 3> cases[] = {{":", "a: b\n", "\n\nc"},
                                              {"\n", "a: b\n", "\n\nc: d"},
                                              {"think", "a: b\n", "\n\nc: d\ne"},
                                              {"</think>", "a: b\n", ""},
                                              {"\n</think>", "a: b", ""}};
  for (const auto& [stop, reasoning, content] : cases) {
    const ChoiceOutput output = decode_with_reasoning(text, {.stop_strings = {stop}});
    EXPECT_EQ(output.parts->reasoning, reasoning) << stop;
    EXPECT_EQ(output.parts->content, content) << stop;
    EXPECT_EQ(output.finish, stop == "think" ? FinishReason::Length : FinishReason::Stop) << stop;
  }
}

TEST(ChoiceDecoder, CountsTheTokensOfReasoningWithoutItsMarkersOrCalls) {
  for (const char* text :
       {"<think>a<bc</think>d", "a<bc</think>", "<think>a</t", R"(a<bc<tool_call>{"name": "f"})"})
    EXPECT_EQ(decode_with_reasoning(text, {}).reasoning_tokens, 4) << text;
}

// The first stop string to end after `shielded` characters, by the definition.
std::string cut_by_search(const std::string& text, const std::string& stop, std::size_t shielded) {
  return text.substr(0, text.find(stop, shielded + 1 - std::min(stop.size(), shielded + 1)));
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
    ChoiceOutput reply;
    for (std::size_t next = 0; !reply.finish;) {
      RequestUpdate update;
      for (const char letter : text.substr(next, 1 + random() % 5)) {
        update.tokens.push_back({tokenizer->encode({&letter, 1}, false).at(0)});
      }
      next += update.tokens.size();
      if (next == text.size()) update.finish = FinishReason::Length;
      reply.append(decoder.decode(update));
    }
    ASSERT_EQ(reply.text, cut_by_search(text, stop, min_tokens)) << text << ' ' << stop << ' ' << min_tokens;
  }
}

}  // namespace
}  // namespace moesaic
