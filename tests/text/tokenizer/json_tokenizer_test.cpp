#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "core/error.h"
#include "support/paths.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {
namespace {

using Ids = std::vector<TokenId>;
using Pieces = std::vector<std::string>;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Files describes a small SentencePiece-style tokenizer. `model` and `rest` are further keys, each followed
// by a comma.
struct Files {
  std::string model;
  std::string rest;
  std::string merges = R"([["a", "b"], "▁ a", ["▁", "ab"]])";
  std::string vocab =
      R"({"<unk>": 0, "<s>": 1, "</s>": 2, "<0xC3>": 3, "<0xA9>": 4, "▁": 5, "a": 6, "b": 7, " ": 8,
                          "ab": 9, "▁a": 10, "▁ab": 11, "ba": 12})";
  std::string config = "{}";
};

std::unique_ptr<Tokenizer> load(const Files& files) {
  const test::ScratchFolder folder;
  folder.write("tokenizer.json", fmt::format(R"({{{} "model": {{{} "merges": {}, "vocab": {}}}}})",
                                             files.rest, files.model, files.merges, files.vocab));
  folder.write("tokenizer_config.json", files.config);
  return Tokenizer::load(folder.path());
}

Pieces pieces(const Files& files, std::string_view text, bool add_special_tokens = false) {
  const auto tokenizer = load(files);
  Pieces result;
  for (const TokenId token : tokenizer->encode(text, add_special_tokens))
    result.emplace_back(tokenizer->piece(token));
  return result;
}

const Files kLlama2{
    .model = R"("type": "BPE", "unk_token": "<unk>", "byte_fallback": true, "fuse_unk": true,)", .rest = R"(
    "added_tokens": [{"id": 1, "content": "<s>", "special": true}, {"id": 2, "content": "</s>", "special": true}],
    "normalizer": {"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"}, {"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}],
        "special_tokens": {"<s>": {"ids": [1]}, "</s>": {"ids": [2]}}}]},
    "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)"};

TEST(JsonTokenizer, EncodesInTheStyleOfLlama2) {
  EXPECT_EQ(pieces(kLlama2, "ab aé"), (Pieces{"▁ab", "▁a", "<0xC3>", "<0xA9>"}));
  EXPECT_EQ(pieces(kLlama2, "a</s>b", true), (Pieces{"<s>", "▁a", "</s>", "▁", "b", "</s>"}));
  EXPECT_EQ(pieces(kLlama2, "", true), (Pieces{"<s>", "</s>"}));
}

TEST(JsonTokenizer, DecodesInTheStyleOfLlama2) {
  const auto tokenizer = load(kLlama2);
  EXPECT_EQ(tokenizer->decode(Ids{1, 11, 10, 3, 4}, false), "<s> ab aé");
  EXPECT_EQ(tokenizer->decode(Ids{1, 11, 10, 3, 4}, true), "ab aé");
  EXPECT_EQ(tokenizer->decode(Ids{5, 10}, true), " a");
  EXPECT_EQ(tokenizer->decode(Ids{-1, 13, 10, 3}, true), "a\uFFFD");
  EXPECT_EQ(tokenizer->bytes(10), " a");
  EXPECT_EQ(tokenizer->bytes(3), "\xC3");
  EXPECT_EQ(tokenizer->bytes(13), "");
}

TEST(JsonTokenizer, MarksOnlyTheFirstSegmentUnderThatScheme) {
  const Files files{.rest = R"("added_tokens": [{"id": 1, "content": "<s>", "special": true}],
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},)"};
  EXPECT_EQ(pieces(files, "a<s>a"), (Pieces{"▁a", "<s>", "a"}));
  EXPECT_EQ(pieces(files, "<s>a"), (Pieces{"<s>", "a"}));
}

TEST(JsonTokenizer, RefusesTextThatIsNotUtf8) { EXPECT_THROW(load({})->encode("a\xC3", false), Error); }

TEST(Bpe, TreatsUnknownCharactersAsConfigured) {
  EXPECT_EQ(pieces({}, "axyb"), Pieces{"ab"});
  EXPECT_EQ(pieces({.model = R"("unk_token": "<unk>",)"}, "aéyb"), (Pieces{"a", "<unk>", "<unk>", "b"}));
  EXPECT_EQ(pieces({.model = R"("unk_token": "<unk>", "fuse_unk": true,)"}, "xyaxy"),
            (Pieces{"<unk>", "a", "<unk>"}));
}

TEST(Bpe, TakesAWholeWordWhenMergesAreIgnored) {
  EXPECT_EQ(pieces({}, "ba"), (Pieces{"b", "a"}));
  EXPECT_EQ(pieces({.model = R"("ignore_merges": true,)"}, "ba"), Pieces{"ba"});
  EXPECT_EQ(pieces({.model = R"("ignore_merges": true,)"}, "bab"), (Pieces{"b", "ab"}));
}

TEST(Bpe, RanksARepeatedMergeByItsLastPlace) {
  EXPECT_EQ(pieces({.merges = R"(["a b", "b a", "a b"])"}, "aba"), (Pieces{"a", "ba"}));
}

using Merges = std::vector<std::pair<std::string, std::string>>;

Pieces merge_by_definition(std::string_view word, const Merges& merges) {
  Pieces parts;
  for (const char letter : word) parts.emplace_back(1, letter);
  for (auto merge = merges.begin(); merge != merges.end();) {
    const auto left = std::ranges::adjacent_find(
        parts, [&](const auto& a, const auto& b) { return a == merge->first && b == merge->second; });
    if (left == parts.end()) {
      ++merge;
      continue;
    }
    *left += left[1];
    parts.erase(left + 1);
    merge = merges.begin();
  }
  return parts;
}

TEST(Bpe, AgreesWithTheDefinition) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    Pieces known{"a", "b"};
    Merges merges;
    while (merges.size() < 10) {
      const std::string left = known[random() % known.size()];
      const std::string right = known[random() % std::min<std::size_t>(known.size(), 4)];
      if (std::ranges::count(known, left + right) > 0) continue;
      known.push_back(left + right);
      merges.emplace_back(left, right);
    }
    std::ranges::shuffle(merges, random);

    Files files{.merges = "[", .vocab = "{"};
    for (const auto& [left, right] : merges) files.merges += fmt::format(R"("{} {}",)", left, right);
    for (std::size_t id = 0; id < known.size(); ++id)
      files.vocab += fmt::format(R"("{}": {},)", known[id], id);
    files.merges.back() = ']';
    files.vocab.back() = '}';
    std::string word(random() % 200, 'a');
    for (char& letter : word) letter += random() % 2;
    ASSERT_EQ(pieces(files, word), merge_by_definition(word, merges)) << files.merges << word;
  }
}

Files with_added(std::string_view flags) {
  return {
      .rest = fmt::format(
          R"("added_tokens": [{{"id": 13, "content": "<X>", {}}}], "normalizer": {{"type": "Lowercase"}},)",
          flags)};
}

TEST(AddedTokens, MatchLeftmostThenLongest) {
  const Files files{.rest = R"("added_tokens": [{"id": 13, "content": "xy"}, {"id": 14, "content": "xyzz"},
                                                {"id": 15, "content": "yzzzz"}],)"};
  EXPECT_EQ(pieces(files, "xyzzzzaxyz"), (Pieces{"xyzz", "a", "xy"}));
}

TEST(AddedTokens, HonourTheirFlags) {
  EXPECT_EQ(pieces(with_added(R"("special": true, "lstrip": true)"), "a  <X> b"),
            (Pieces{"a", "<X>", " ", "b"}));
  EXPECT_EQ(pieces(with_added(R"("special": true, "rstrip": true)"), "a <X>  b"),
            (Pieces{"a", " ", "<X>", "b"}));
  EXPECT_EQ(pieces(with_added(R"("special": true, "single_word": true)"), "a<X> <X> <X>é"),
            (Pieces{"a", " ", "<X>", " "}));
  EXPECT_EQ(load(with_added(R"("normalized": true)"))->encode("<x><X>", false), (Ids{13, 13}));
  EXPECT_EQ(load(with_added(R"("normalized": false)"))->encode("<x><X>", false), Ids{13});
}

TEST(TokenizerConfig, AddsAndNamesTokens) {
  Files files = with_added(R"("normalized": false)");
  files.config = R"({"added_tokens_decoder": {"15": {"content": "<think>", "special": false}},
                     "bos_token": "<s>", "eos_token": {"content": "<X>"}, "pad_token": null,
                     "additional_special_tokens": ["<new>"]})";
  const auto tokenizer = load(files);
  EXPECT_EQ(tokenizer->bos(), 1);
  EXPECT_EQ(tokenizer->eos(), 13);
  EXPECT_EQ(tokenizer->size(), 17);
  EXPECT_EQ(tokenizer->encode("<s><think><X><new>", false), (Ids{1, 15, 13, 16}));
  EXPECT_EQ(tokenizer->decode(Ids{1, 14, 15, 13, 16}, true), "<think>");
}

TEST(TokenizerConfig, AddsABosThatThePostProcessorLacksOnlyIfAsked) {
  EXPECT_EQ(pieces({.config = R"({"bos_token": "<s>", "add_bos_token": true})"}, "a", true),
            (Pieces{"<s>", "a"}));
  EXPECT_EQ(pieces({.config = R"({"bos_token": "<s>"})"}, "a", true), Pieces{"a"});
}

TEST(JsonTokenizer, NamesWhatItRefuses) {
  const std::pair<Files, std::string> cases[] = {
      {{.model = R"("type": "Unigram",)", .vocab = R"([["a", 0.0]])"},
       R"(tokenizer.json: model.type is "Unigram": not supported)"},
      {{.model = R"("dropout": 0.1,)"}, "model.dropout"},
      {{.model = R"("end_of_word_suffix": "</w>",)"}, "model.end_of_word_suffix"},
      {{.model = R"("fuse_unk": 1,)"}, "model.fuse_unk is 1: expected true or false"},
      {{.rest = R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Nmt"}]},)"},
       R"(normalizer.normalizers[1].type is "Nmt": not supported)"},
      {{.rest = R"("pre_tokenizer": {"type": "UnicodeScripts"},)"},
       R"(pre_tokenizer.type is "UnicodeScripts")"},
      {{.rest = R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}, "behavior": "Removed"},)"},
       "pre_tokenizer.pattern.Regex: invalid pattern"},
      {{.rest = R"("post_processor": {"type": "BertProcessing"},)"},
       R"(post_processor.type is "BertProcessing")"},
      {{.rest = R"("decoder": {"type": "CTC"},)"}, R"(decoder.type is "CTC")"},
      {{.rest =
            R"("decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteFallback"}]},)"},
       R"(decoder.decoders[1].type is "ByteFallback": not supported after)"},
      {{.rest = R"("added_tokens": [{"id": -1, "content": "x"}],)"},
       "added_tokens[0].id is -1: expected an integer from 0 to 4194303"},
      {{.rest = R"("deep": )" + std::string(1000, '[')}, "nested more than"},
      {{.rest = "]"}, "tokenizer.json: invalid JSON"},
      {{.merges = R"(["a b", "b b"])"}, R"(model.merges[1]: "bb" is not in the vocabulary)"},
      {{.merges = R"(["a b", ["a"]])"}, "model.merges[1]: expected two pieces"},
      {{.merges = R"([["a", "b", "a"]])"}, "model.merges[0]: expected two pieces"},
      {{.merges = R"(["ab"])"}, "model.merges[0]: expected two pieces"},
      {{.vocab = R"({"a": 4000000000})"}, R"(model.vocab: "a" needs a token id)"},
      {{.vocab = "[]"}, "model.vocab is []: expected an object"},
      {{.config = R"({"added_tokens_decoder": {"x": {"content": "a"}}})"},
       "tokenizer_config.json: added_tokens_decoder.x"},
      {{.config = R"({"split_special_tokens": true})"}, "tokenizer_config.json: split_special_tokens"},
  };
  for (const auto& bad : cases)
    EXPECT_THAT([&] { load(bad.first); }, ThrowsMessage<Error>(HasSubstr(bad.second)));
}

TEST(JsonTokenizer, LoadsOrRefusesEveryDamagedFile) {
  constexpr std::string_view kValues[] = {"null", "[]", "{}", "\"\"", "-1", "7", "true", "[[]]"};
  std::mt19937 random(3);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    // A second value for a key replaces the first, so damage need not break the syntax.
    Files files = kLlama2;
    const auto close = files.rest.find('}', random() % files.rest.rfind('}'));
    const auto key_end = files.rest.rfind("\":", close - random() % 40);
    const auto key_begin = files.rest.rfind('"', key_end - 1);
    files.rest.insert(close, fmt::format(", {}\": {}", files.rest.substr(key_begin, key_end - key_begin),
                                         kValues[random() % std::size(kValues)]));
    try {
      const auto tokenizer = load(files);
      tokenizer->decode(tokenizer->encode("<s>ab é", true), false);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("tokenizer.json: "));
      ++refused;
    }
  }
  EXPECT_GT(refused, 50);
}

}  // namespace
}  // namespace moesaic
