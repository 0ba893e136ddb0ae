#include "server/choice_decoder.h"

#include <gtest/gtest.h>

#include "support/paths.h"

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

}  // namespace
}  // namespace moesaic
