#include "core/error.h"
#include "text/parsers/parser_names.h"
#include "text/parsers/parsers.h"

namespace moesaic::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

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

TEST(ParserNames, OfModelsThatAreNotSupportedGetNoSuggestion) {
  EXPECT_THAT([] { check_tool_parser("deepseek_v41"); },
              testing::ThrowsMessage<Error>(testing::EndsWith("'deepseek_v41' is not supported")));
  EXPECT_THAT([] { check_reasoning_parser("kimi_k3"); },
              testing::ThrowsMessage<Error>(testing::EndsWith("'kimi_k3' is not supported")));
}

TEST(ParserNames, AreListedWhenOneIsUnknown) {
  EXPECT_THAT(
      [] { check_reasoning_parser("glm99"); },
      ThrowsMessage<Error>(HasSubstr("'glm99'; the known ones are deepseek_r1, deepseek_v3, deepseek_v4")));
  EXPECT_THAT([] { ReplyFormat(qwen(), "", "qwen3"); },
              ThrowsMessage<Error>(HasSubstr("--tool-call-parser")));
}

}  // namespace
}  // namespace moesaic::test
