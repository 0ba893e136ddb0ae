#include <gmock/gmock.h>

#include <ctime>
#include <random>
#include <thread>

#include "core/error.h"
#include "core/io/files.h"
#include "core/json_view.h"
#include "core/utf8.h"
#include "support/paths.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

using Ids = std::vector<TokenId>;
using testing::HasSubstr;
using testing::ThrowsMessage;

Ids ids_of(const JsonView& list) {
  Ids ids;
  for (const JsonView& id : list.items()) ids.push_back(read_token_id(id));
  return ids;
}

std::string name_of(const testing::TestParamInfo<std::string>& info) {
  return info.param.substr(0, info.param.find('-'));
}

class PublishedTokenizer : public testing::TestWithParam<std::string> {};

TEST_P(PublishedTokenizer, PassesItsVectors) {
  const auto folder = test::shared_data("tokenizers/" + GetParam());
  if (!folder) GTEST_SKIP() << "../shared/data is absent";
  const auto tokenizer = Tokenizer::load(*folder);
  const auto cases = JsonView::read(*folder / "vectors.json")["cases"].items();
  ASSERT_FALSE(cases.empty());
  for (const JsonView& vector : cases) {
    SCOPED_TRACE(vector.where());
    const Ids ids = ids_of(vector["ids"]);
    EXPECT_EQ(tokenizer->encode(vector["text"].required_string(), false), ids);
    EXPECT_EQ(tokenizer->decode(ids, false), vector["decoded"].required_string());
    if (const JsonView skipped = vector["decoded_skip_special"]) {
      EXPECT_EQ(tokenizer->decode(ids, true), skipped.required_string());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, PublishedTokenizer, testing::Values("qwen3", "deepseek-v3", "mistral-v1"),
                         name_of);

class TinyTokenizer : public testing::TestWithParam<std::string> {
 protected:
  const std::filesystem::path folder_ = test::tiny_checkpoint(GetParam());
  const std::unique_ptr<Tokenizer> tokenizer_ = Tokenizer::load(folder_);
};

TEST_P(TinyTokenizer, StopsSoonAfterALimitWithTheStartOfTheWholeResult) {
  std::string text;
  for (int turn = 0; turn < 100; ++turn)
    text.append("Once upon a time").append(tokenizer_->piece(*tokenizer_->eos()));
  const Ids whole = tokenizer_->encode(text, true);
  for (const std::size_t limit : {std::size_t{0}, std::size_t{50}, whole.size() - 1}) {
    const Ids start = tokenizer_->encode_up_to(text, true, limit);
    ASSERT_THAT(start.size(),
                testing::AllOf(testing::Gt(limit), testing::Lt(limit + 20), testing::Le(whole.size())));
    EXPECT_TRUE(std::equal(start.begin(), start.end(), whole.begin()));
  }
  EXPECT_EQ(tokenizer_->encode_up_to(text, true, whole.size()), whole);

  std::string plain;
  for (int turn = 0; turn < 5000; ++turn) plain += "Once upon a time 从前 ";
  const Ids all = tokenizer_->encode(plain, false);
  const Ids start = tokenizer_->encode_up_to(plain, false, 100);
  ASSERT_THAT(start.size(), testing::AllOf(testing::Gt(100U), testing::Lt(all.size() / 10)));
  EXPECT_TRUE(std::equal(start.begin(), start.end(), all.begin()));
}

TEST_P(TinyTokenizer, GivesTheExpectedIds) {
  const JsonView expected = JsonView::read(folder_ / "expected.json");
  ASSERT_TRUE(expected["texts"] && expected["chats"]);
  for (const JsonView& text : expected["texts"].items()) {
    EXPECT_EQ(tokenizer_->encode(text["text"].required_string(), true), ids_of(text["ids"]));
    EXPECT_EQ(tokenizer_->decode(ids_of(text["ids"]), true), text["text"].required_string());
  }
  for (const JsonView& chat : expected["chats"].items()) {
    const Ids reply = ids_of(chat["reply_ids"]);
    EXPECT_EQ(tokenizer_->decode(reply, false), chat["reply"].required_string());
    EXPECT_EQ(tokenizer_->eos(), reply.back());
  }
}

TEST_P(TinyTokenizer, RoundTripsRandomTextOnSeveralThreads) {
  constexpr std::u32string_view kCharacters = U"aeht  \n\t.'1é你🙂\u00A0\u200D\U0010FFFF";
  std::vector<std::jthread> threads;
  for (unsigned seed = 0; seed < 3; ++seed) {
    threads.emplace_back([&, random = std::mt19937(seed)]() mutable {
      for (int round = 0; round < 200; ++round) {
        std::string text;
        for (auto left = random() % 30; left > 0; --left)
          utf8::append(text, kCharacters[random() % kCharacters.size()]);
        ASSERT_EQ(tokenizer_->decode(tokenizer_->encode(text, true), true), text);
      }
    });
  }
}

TEST_P(TinyTokenizer, EncodesLongRunsInNearlyLinearTime) {
  const auto cpu_time = [&](std::string_view unit, int count) {
    std::string text;
    while (count-- > 0) text += unit;
    const std::clock_t start = std::clock();
    tokenizer_->encode(text, false);
    return std::clock() - start;
  };
  // 32 times the text would take 1,024 times as long if the work were quadratic.
  for (const std::string_view unit : {"l", "he", " ", "\n ", "\u0301\u0323", "<|im_"}) {
    EXPECT_LT(cpu_time(unit, 32 * 512), 200 * cpu_time(unit, 512) + CLOCKS_PER_SEC / 20) << unit;
  }
}

INSTANTIATE_TEST_SUITE_P(, TinyTokenizer, testing::Values("qwen3-moe-bf16", "pangu-bf16"), name_of);

class SentencePiece : public testing::Test {
 protected:
  SentencePiece() { write_model(kAddDummyPrefix); }

  // A protobuf field that comes again replaces the earlier one. These two are in `normalizer_spec`.
  static constexpr const char* kAddDummyPrefix = "\x1A\x02\x18\x01";
  static constexpr const char* kRemoveExtraWhitespaces = "\x1A\x02\x20\x01";
  void write_model(const char* fields) const {
    folder_.write("tokenizer.model",
                  read_file(test::tiny_checkpoint("pangu-bf16") / "tokenizer.model") + fields);
  }
  std::unique_ptr<Tokenizer> load() const { return Tokenizer::load(folder_.path()); }

  static constexpr TokenId kSpace = 949;   // "▁"
  static constexpr TokenId kSpaceA = 267;  // "▁a"
  const test::ScratchFolder folder_;
};

TEST_F(SentencePiece, NeedsNoConfig) {
  const auto tokenizer = load();
  EXPECT_EQ(tokenizer->encode("a", true), (Ids{1, kSpaceA}));
  EXPECT_EQ(tokenizer->eos(), 2);
  EXPECT_THAT(tokenizer->encode("<s>", false), testing::Not(testing::Contains(1)));
  EXPECT_EQ(tokenizer->decode(Ids{1, kSpaceA, 2}, true), "a");
  EXPECT_EQ(tokenizer->decode(Ids{1, kSpaceA, 2}, false), "<s> a</s>");
}

TEST_F(SentencePiece, DropsLeadingSpacesAsTheModelSays) {
  const Ids spaces{kSpace, kSpace, kSpaceA, kSpaceA};
  EXPECT_EQ(load()->decode(spaces, false), "  a a");
  write_model("");
  EXPECT_EQ(load()->decode(spaces, false), "   a a");
  write_model(kRemoveExtraWhitespaces);
  EXPECT_EQ(load()->decode(spaces, false), "a a");
}

TEST_F(SentencePiece, EncodesEachSegmentAlone) {
  folder_.write("tokenizer_config.json",
                R"({"add_bos_token": false, "add_eos_token": true, "eos_token": "[unused10]",
                                             "added_tokens_decoder": {"3": {"content": "[unused9]", "special": true}}})");
  EXPECT_EQ(load()->encode("a[unused9]a", true), (Ids{kSpaceA, 3, kSpaceA, 4}));
}

TEST_F(SentencePiece, ReadsTheOlderFiles) {
  folder_.write("added_tokens.json", R"({"<▁end>": 2000, "<tool>": 2001})");
  folder_.write("special_tokens_map.json", R"({"eos_token": {"content": "<▁end>"}})");
  const auto tokenizer = load();
  EXPECT_EQ(tokenizer->eos(), 2000);
  EXPECT_EQ(tokenizer->encode("<tool><▁end>", false), (Ids{2001, 2000}));
  EXPECT_EQ(tokenizer->decode(Ids{2001, 1999, 2000}, false), "<tool><▁end>");
  EXPECT_EQ(tokenizer->decode(Ids{2001, 2000}, true), "<tool>");
}

TEST_F(SentencePiece, NamesADamagedOrMissingFile) {
  for (const std::string& bytes :
       {read_file(folder_.path() / "tokenizer.model").substr(0, 1000), std::string()}) {
    folder_.write("tokenizer.model", bytes);
    EXPECT_THAT([&] { load(); },
                ThrowsMessage<Error>(HasSubstr("tokenizer.model: not a valid SentencePiece model")));
  }
  std::filesystem::remove(folder_.path() / "tokenizer.model");
  EXPECT_THAT([&] { load(); }, ThrowsMessage<Error>(HasSubstr("no tokenizer.json or tokenizer.model")));
}

}  // namespace
}  // namespace moesaic
