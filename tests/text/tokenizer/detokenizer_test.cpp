#include "text/tokenizer/detokenizer.h"

#include <gtest/gtest.h>

#include <random>

#include "core/io/files.h"
#include "support/paths.h"

namespace moesaic {
namespace {

using Ids = std::vector<TokenId>;
using Pieces = std::vector<std::string>;

std::unique_ptr<Tokenizer> byte_level() { return Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16")); }

std::unique_ptr<Tokenizer> sentencepiece() {
  const char* add_dummy_prefix = "\x1A\x02\x18\x01";  // This protobuf field overrides the model's own.
  const test::ScratchFolder folder;
  folder.write("tokenizer.model",
               read_file(test::tiny_checkpoint("pangu-bf16") / "tokenizer.model") + add_dummy_prefix);
  return Tokenizer::load(folder.path());
}

// Returns what each token gives, and then what finishing gives.
Pieces stream(const Tokenizer& tokenizer, const Ids& prompt, const Ids& reply,
              bool skip_special_tokens = true) {
  Detokenizer decoder(tokenizer, prompt, skip_special_tokens);
  Pieces pieces;
  for (const TokenId token : reply) pieces.push_back(decoder.push(token));
  pieces.push_back(decoder.finish());
  return pieces;
}

TEST(Detokenizer, HoldsACharacterUntilItIsComplete) {
  const auto tokenizer = byte_level();
  const Ids bytes = tokenizer->encode("𝄞", false);
  EXPECT_EQ(stream(*tokenizer, {}, bytes), (Pieces{"", "", "", "𝄞", ""}));
  EXPECT_EQ(stream(*tokenizer, {}, {bytes[0], bytes[1]}), (Pieces{"", "", "\uFFFD"}));
  EXPECT_EQ(stream(*tokenizer, {}, {bytes[1]}), (Pieces{"\uFFFD", ""}));
}

TEST(Detokenizer, ReplacesEachFallbackByteOfABrokenCharacter) {
  const auto tokenizer = sentencepiece();
  const Ids space_and_bytes = tokenizer->encode("𝄞", false);
  EXPECT_EQ(stream(*tokenizer, {}, {space_and_bytes[1], space_and_bytes[2]}),
            (Pieces{"", "", "\uFFFD\uFFFD"}));
}

TEST(Detokenizer, KeepsALeadingSpaceThatContinuesThePrompt) {
  const auto tokenizer = sentencepiece();
  const Ids word = tokenizer->encode("a", false);
  EXPECT_EQ(stream(*tokenizer, {}, word), (Pieces{"a", ""}));
  EXPECT_EQ(stream(*tokenizer, word, word), (Pieces{" a", ""}));
  EXPECT_EQ(stream(*tokenizer, {*tokenizer->bos()}, word, true), (Pieces{"a", ""}));
  EXPECT_EQ(stream(*tokenizer, {*tokenizer->bos()}, word, false), (Pieces{" a", ""}));
}

TEST(Detokenizer, KeepsTheSpecialTokensItIsGiven) {
  const auto tokenizer = sentencepiece();
  const Ids kept = {*tokenizer->bos()};
  Detokenizer decoder(*tokenizer, {}, true, kept);
  EXPECT_EQ(decoder.push(*tokenizer->eos()), "");
  EXPECT_EQ(decoder.push(*tokenizer->bos()), "<s>");
}

TEST(Detokenizer, ContinuesTheWholeDecodeInValidPieces) {
  std::mt19937 random(4);
  for (const auto& tokenizer : {byte_level(), sentencepiece()}) {
    for (int round = 0; round < 1000; ++round) {
      const bool skip = random() % 2;
      const Ids prompt = tokenizer->encode(random() % 2 ? "Once 你" : "", random() % 2);
      Ids reply(random() % 12);
      // The first 270 ids hold every single byte. Some ids have no token.
      for (TokenId& token : reply) token = random() % (random() % 2 ? 270 : tokenizer->size() + 20);

      std::string joined = tokenizer->decode(prompt, skip);
      for (const std::string& piece : stream(*tokenizer, prompt, reply, skip)) {
        ASSERT_TRUE(utf8::is_valid(piece));
        joined += piece;
      }
      Ids whole = prompt;
      whole.insert(whole.end(), reply.begin(), reply.end());
      ASSERT_EQ(joined, tokenizer->decode(whole, skip));
    }
  }
}

}  // namespace
}  // namespace moesaic
