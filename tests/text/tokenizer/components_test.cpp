#include <gmock/gmock.h>

#include <random>

#include "core/error.h"
#include "core/utf8.h"
#include "support/paths.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/piece_decoder.h"
#include "text/tokenizer/pre_tokenizer.h"

// The expected values are what the tokenizers library gives.
namespace moesaic {
namespace {

using Words = std::vector<std::string>;
using testing::HasSubstr;
using testing::ThrowsMessage;

JsonView setting(std::string_view json) {
  return JsonView::read(test::ScratchFolder().write("component.json", json));
}

std::string normalize(std::string_view json, std::string_view text) {
  return Normalizer(setting(json))(text);
}

Words split(std::string_view json, std::string_view text, bool opens_input = true) {
  Words words;
  PreTokenizer(setting(json)).split({text, opens_input}, [&](Word word) { words.emplace_back(word.text); });
  return words;
}

std::string split_on(std::string_view pattern, std::string_view behavior, bool invert = false) {
  return fmt::format(R"({{"type": "Split", "pattern": {}, "behavior": "{}", "invert": {}}})", pattern,
                     behavior, invert);
}

std::string assemble(const Words& parts, utf8::Replacement replacement) {
  utf8::Assembler assembler(replacement);
  std::string text;
  for (const std::string& part : parts) assembler.push(part, text);
  assembler.flush(text);
  return text;
}

TEST(Utf8Assembler, ReplacesWhatFormsNoCharacter) {
  using enum utf8::Replacement;
  EXPECT_EQ(assemble({"\xF0", "\x9F\x99", "\x82"}, PerCharacter), "🙂");
  EXPECT_EQ(assemble({"\xF0\x9F", "x"}, PerCharacter), "\uFFFDx");
  EXPECT_EQ(assemble({"\xF0\x9F", "x"}, PerByte), "\uFFFD\uFFFDx");
  EXPECT_EQ(assemble({"\x80"}, PerCharacter), "\uFFFD");
  // An overlong form, a surrogate and a code past U+10FFFF are wrong from their second byte on.
  for (const char* bytes : {"\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80"}) {
    EXPECT_EQ(assemble({bytes}, PerCharacter), "\uFFFD\uFFFD\uFFFD");
  }
}

TEST(Utf8Assembler, KeepsExactlyTheValidTexts) {
  constexpr std::string_view kEdgeBytes =
      "a\x7F\x80\x8F\x90\x9F\xA0\xBF\xC1\xC2\xDF\xE0\xED\xEF\xF0\xF4\xF5\xFF";
  std::mt19937 random(1);
  for (int round = 0; round < 20000; ++round) {
    std::string bytes(random() % 5, '\0');
    for (char& byte : bytes) byte = kEdgeBytes[random() % kEdgeBytes.size()];
    const std::string text = assemble({bytes}, utf8::Replacement::PerCharacter);
    ASSERT_TRUE(utf8::is_valid(text));
    ASSERT_EQ(text == bytes, utf8::is_valid(bytes));
  }
}

TEST(Normalizer, GivesEachUnicodeForm) {
  constexpr std::string_view kText = "\u1E9B\u0323";
  EXPECT_EQ(normalize(R"({"type": "NFC"})", kText), "\u1E9B\u0323");
  EXPECT_EQ(normalize(R"({"type": "NFD"})", kText), "\u017F\u0323\u0307");
  EXPECT_EQ(normalize(R"({"type": "NFKC"})", kText), "\u1E69");
  EXPECT_EQ(normalize(R"({"type": "NFKD"})", kText), "s\u0323\u0307");
}

TEST(Normalizer, ComposesWithoutLosingCharacters) {
  constexpr std::string_view kNfc = R"({"type": "NFC"})";
  EXPECT_EQ(normalize(kNfc, "\u1100\u1161\u11A8"), "\uAC01");
  EXPECT_EQ(normalize(kNfc, "\uAC00\u11A7"), "\uAC00\u11A7");
  EXPECT_EQ(normalize(kNfc, "\u0958"), "\u0915\u093C");
  EXPECT_EQ(normalize(kNfc, std::string("\0e\u0301", 4)), std::string("\0\u00E9", 3));
}

TEST(Normalizer, RunsASequenceInOrder) {
  constexpr std::string_view kSteps = R"({"type": "Sequence", "normalizers": [
      {"type": "Strip", "strip_left": true, "strip_right": false},
      {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, {"type": "Prepend", "prepend": "▁"}]},
      {"type": "Replace", "pattern": {"Regex": " +"}, "content": "▁"},
      {"type": "Replace", "pattern": {"String": "."}, "content": "\\0"}]})";
  EXPECT_EQ(normalize(kSteps, "\u3000\tİ  AΣ. "), "▁i\u0307▁aσ\\0▁");
  EXPECT_EQ(normalize(kSteps, " "), "");
}

TEST(PreTokenizer, SplitsWithEachBehavior) {
  const auto words = [](std::string_view behavior, bool invert = false) {
    return split(split_on(R"({"String": "-"})", behavior, invert), "-a-b--c");
  };
  EXPECT_EQ(words("Removed"), (Words{"a", "b", "c"}));
  EXPECT_EQ(words("Isolated"), (Words{"-", "a", "-", "b", "-", "-", "c"}));
  EXPECT_EQ(words("MergedWithPrevious"), (Words{"-", "a-", "b-", "-", "c"}));
  EXPECT_EQ(words("MergedWithNext"), (Words{"-a", "-b", "-", "-c"}));
  EXPECT_EQ(words("Contiguous"), (Words{"-", "a", "-", "b", "--", "c"}));
  EXPECT_EQ(words("Removed", true), (Words{"-", "-", "-", "-"}));
  EXPECT_EQ(words("MergedWithNext", true), (Words{"-", "a-", "b-", "-", "c"}));
}

TEST(PreTokenizer, SplitsAtEmptyMatches) {
  EXPECT_EQ(split(split_on(R"({"Regex": "a*"})", "Isolated"), "你好aab"), (Words{"你", "好", "aa", "b"}));
}

TEST(PreTokenizer, ReadsClassIntersections) {
  EXPECT_EQ(split(split_on(R"({"Regex": "[\\p{L}&&[^\\p{Han}]]+"})", "Isolated"), "ab你&c"),
            (Words{"ab", "你&", "c"}));
}

TEST(PreTokenizer, SplitsByKindOfCharacter) {
  EXPECT_EQ(split(R"({"type": "Digits", "individual_digits": true})", "a1²b"), (Words{"a", "1", "²", "b"}));
  EXPECT_EQ(split(R"({"type": "Digits", "individual_digits": false})", "a1²b"), (Words{"a", "1²", "b"}));
  EXPECT_EQ(split(R"({"type": "Punctuation"})", "a$。€b"), (Words{"a", "$", "。", "€b"}));
  EXPECT_EQ(split(R"({"type": "Whitespace"})", "a_1²! b"), (Words{"a_1", "²!", "b"}));
  EXPECT_EQ(split(R"({"type": "WhitespaceSplit"})", " a!\u00A0\nb"), (Words{"a!", "b"}));
  EXPECT_EQ(split(R"({"type": "CharDelimiterSplit", "delimiter": "."})", "ab.c"), (Words{"ab", "c"}));
}

TEST(PreTokenizer, WritesBytesInTheGpt2Alphabet) {
  EXPECT_EQ(split(R"({"type": "ByteLevel", "add_prefix_space": true})", "It's  é\n"),
            (Words{"ĠIt", "'s", "Ġ", "ĠÃ©", "Ċ"}));
  EXPECT_EQ(split(R"({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})", "a b"),
            Words{"aĠb"});
}

TEST(PreTokenizer, MarksSpacesByScheme) {
  const auto metaspace = [](std::string_view keys) {
    return fmt::format(R"({{"type": "Metaspace", "replacement": "▁", {}}})", keys);
  };
  EXPECT_EQ(split(metaspace(R"("prepend_scheme": "always")"), "a  b", false), (Words{"▁a", "▁", "▁b"}));
  EXPECT_EQ(split(metaspace(R"("prepend_scheme": "always")"), " a"), Words{"▁a"});
  EXPECT_EQ(split(metaspace(R"("prepend_scheme": "first", "split": false)"), "a b"), Words{"▁a▁b"});
  EXPECT_EQ(split(metaspace(R"("prepend_scheme": "first", "split": false)"), "a b", false), Words{"a▁b"});
  EXPECT_EQ(split(metaspace(R"("prepend_scheme": "never")"), "a"), Words{"a"});
  EXPECT_EQ(split(metaspace(R"("add_prefix_space": false)"), "a"), Words{"a"});
}

TEST(PreTokenizer, GivesUpOnAnExponentialPattern) {
  EXPECT_THAT([] { split(split_on(R"({"Regex": "(a|aa)+\\d"})", "Isolated"), std::string(80, 'a')); },
              ThrowsMessage<Error>(HasSubstr("component.json: pattern.Regex: retry-limit")));
}

TEST(PieceDecoder, KeepsAPieceOutsideTheByteAlphabet) {
  const PieceDecoder decoder(setting(R"({"type": "ByteLevel"})"));
  EXPECT_EQ(decoder.bytes("ĠÃ", true), " \xC3");
  EXPECT_EQ(decoder.bytes("<｜Ġ｜>", false), "<｜Ġ｜>");
}

TEST(PieceDecoder, TreatsTheFirstPieceApart) {
  const PieceDecoder metaspace(setting(R"({"type": "Metaspace", "replacement": "▁"})"));
  EXPECT_EQ(metaspace.bytes("▁a▁b", true), "ab");
  EXPECT_EQ(metaspace.bytes("▁a▁b", false), " a b");

  const PieceDecoder none(setting("{}")["decoder"]);
  EXPECT_EQ(none.bytes("a", true), "a");
  EXPECT_EQ(none.bytes("a", false), " a");
}

TEST(PieceDecoder, StripsEveryPieceBeforeTheyAreJoined) {
  const PieceDecoder decoder(setting(R"({"type": "Strip", "content": "_", "start": 2, "stop": 1})"));
  EXPECT_EQ(decoder.bytes("___a__", false), "_a_");
}

}  // namespace
}  // namespace moesaic
