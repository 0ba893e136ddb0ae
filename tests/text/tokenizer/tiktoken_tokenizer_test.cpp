#include <gmock/gmock.h>

#include "core/error.h"
#include "support/paths.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string to_base64(std::string_view bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t bit = 0; bit < 8 * bytes.size(); bit += 6) {
    const auto byte = [&](std::size_t at) { return at < bytes.size() ? std::uint8_t(bytes[at]) : 0U; };
    text += kDigits[(byte(bit / 8) << 8 | byte(bit / 8 + 1)) >> (10 - bit % 8) & 63];
  }
  return text.append((4 - text.size() % 4) % 4, '=');
}

// The 256 bytes have the first ranks, these words the next 11, and the control ids start at 267.
class TiktokenFile : public testing::Test {
 protected:
  TiktokenFile() {
    int rank = 0;
    for (; rank < 256; ++rank) ranks_ += fmt::format("{} {}\n", to_base64(std::string(1, char(rank))), rank);
    for (const char* word : {"bc", "ab", "aa", "xyz", "aB", "\xE4\xB8", "中", "中a", "12", "1234", "'s"})
      ranks_ += fmt::format("{} {}\r\n", to_base64(word), rank++);
  }

  std::unique_ptr<Tokenizer> load(const std::string& more_ranks = "",
                                  std::string_view config = kConfig) const {
    folder_.write("tiktoken.model", ranks_ + more_ranks);
    folder_.write("tokenizer_config.json", config);
    return Tokenizer::load(folder_.path());
  }

  static constexpr std::string_view kConfig = R"({
      "tokenizer_class": "TikTokenTokenizer", "bos_token": "[BOS]", "eos_token": "[EOS]",
      "added_tokens_decoder": {"267": {"content": "[BOS]", "special": true},
                               "268": {"content": "[EOS]", "special": true, "lstrip": true},
                               "270": {"content": "<think>", "special": false}}})";
  test::ScratchFolder folder_;
  std::string ranks_;
};

TEST_F(TiktokenFile, MergesTheBestRankFirstAndThenTheLeftmost) {
  const auto tokenizer = load();
  EXPECT_THAT(tokenizer->encode("abc", true), ElementsAre('a', 256));
  EXPECT_THAT(tokenizer->encode("aaa", true), ElementsAre(258, 'a'));
  // No merge leads to "xyz", which is found only as a whole word.
  EXPECT_THAT(tokenizer->encode("xyz xyz", true), ElementsAre(259, ' ', 'x', 'y', 'z'));
}

TEST_F(TiktokenFile, SplitsWordsAsKimiDoes) {
  const auto tokenizer = load();
  EXPECT_THAT(tokenizer->encode("aB", false), ElementsAre('a', 'B'));
  EXPECT_THAT(tokenizer->encode("中a中", false), ElementsAre(262, 'a', 262));
  EXPECT_THAT(tokenizer->encode("1234", false), ElementsAre(264, '3', '4'));
  EXPECT_THAT(tokenizer->encode("x's", false), ElementsAre('x', 266));
}

TEST_F(TiktokenFile, Has256ControlIds) {
  const auto tokenizer = load();
  const std::string text = "<think> [EOS]<|reserved_token_269|>";
  const std::vector<TokenId> tokens = tokenizer->encode(text, true);
  EXPECT_THAT(tokens, ElementsAre(270, ' ', 268, 269));
  EXPECT_EQ(tokenizer->decode(tokens, false), text);
  EXPECT_EQ(tokenizer->decode(tokens, true), "<think> ");
  EXPECT_EQ(tokenizer->size(), 267 + 256);
  EXPECT_EQ(tokenizer->eos(), 268);
  EXPECT_THAT(tokenizer->encode_up_to("[\uE000EOS]", false, 9, "\uE000"),
              ElementsAre('[', 'E', 'O', 'S', ']'));
  EXPECT_EQ(tokenizer->decode(std::vector{261}, false), "\uFFFD");
}

TEST_F(TiktokenFile, IsRefusedWithItsFault) {
  const std::pair<std::string, std::string> faults[] = {
      {"YW!j 267", "line 268: expected a token"},
      {"YWJ 267", "line 268: expected a token"},
      {"YWJj", "line 268: expected a token"},
      {"YWJj -1", "line 268: expected a token"},
      {to_base64(std::string(1025, 'a')) + " 267", "line 268: expected a token of up to 1024 bytes"},
      {"YWJj 300", "it lists 268 tokens, but none has the rank 267"},
      {"YWI= 267", "the token of rank 257 is listed twice"},
      {"YWJj 267", R"(tokenizer_config.json gives the id 267 to "[BOS]")"}};
  for (const auto& fault : faults)
    EXPECT_THAT([&] { load(fault.first); },
                ThrowsMessage<Error>(HasSubstr("tiktoken.model: " + fault.second)));
  EXPECT_THAT([&] { load("", R"({"tokenizer_class": "QWenTokenizer"})"); },
              ThrowsMessage<Error>(HasSubstr("tokenizer_config.json: tokenizer_class")));
  ranks_.clear();
  EXPECT_THAT([&] { load(); }, ThrowsMessage<Error>(HasSubstr("the byte 0x00 has no token")));
}

}  // namespace
}  // namespace moesaic
