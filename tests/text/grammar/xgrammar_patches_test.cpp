// Each patch in third_party/xgrammar/patches names its test here. A build without XGrammar has none.
#if __has_include(<xgrammar/xgrammar.h>)

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <xgrammar/xgrammar.h>

#include "core/error.h"
#include "core/threads/work_guard.h"

namespace moesaic::xgrammar_patches {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using xgrammar::GrammarMatcher;

constexpr int kHole = xgrammar::kFirstHole;
constexpr int kOtherHole = kHole + 1;

// Some of these tokens would reach across a hole.
const std::vector<std::string> kVocabulary = {"a", "b",  "c",  "ab", "bc", "abc", "<",
                                              ">", "<>", "a<", ">a", ",",  ">,<"};

xgrammar::GrammarCompiler new_compiler() {
  return {{kVocabulary, xgrammar::VocabType::RAW, std::nullopt, std::vector<int>()}, 1, true, 1 << 20};
}

std::string regex_rule(std::string_view regex) { return fmt::format(R"(root ::= Regex("{}"))", regex); }

std::vector<std::string> matching(std::string_view regex, std::vector<std::string> texts) {
  const auto grammar = new_compiler().CompileGrammar(regex_rule(regex));
  std::erase_if(texts, [&](const std::string& text) {
    GrammarMatcher matcher(grammar);
    return !matcher.AcceptString(text) || !matcher.IsCompleted();
  });
  return texts;
}

std::vector<std::string> allowed(GrammarMatcher& matcher) {
  std::uint32_t mask = 0;
  std::int64_t words = 1;
  DLTensor tensor{.data = &mask, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLInt, 32, 1}, .shape = &words};
  matcher.FillNextTokenBitmask(&tensor);
  std::vector<std::string> tokens;
  for (std::size_t token = 0; token < kVocabulary.size(); ++token) {
    if (mask >> token & 1) tokens.push_back(kVocabulary[token]);
  }
  return tokens;
}

std::size_t bytes_kept(const std::string& grammar, const std::string& text) {
  const auto compiled = new_compiler().CompileGrammar(grammar);
  const WorkGuard guard(1h);
  EXPECT_TRUE(GrammarMatcher(compiled).AcceptString(text));
  return guard.kept_bytes();
}

TEST(XGrammarPatches, ReportsItsWork) {
  GrammarMatcher matcher(new_compiler().CompileGrammar(R"(root ::= root root | "a")"));
  const auto match = [&] {
    const WorkGuard guard(0s);
    matcher.AcceptString(std::string(100, 'a'));
  };
  EXPECT_THAT(match, ThrowsMessage<Error>(HasSubstr("processor time")));
  const auto compile = [] {
    const WorkGuard guard(1h, 1 << 20);
    new_compiler().CompileGrammar(regex_rule("((a{50}){50}){20}"));
  };
  EXPECT_THAT(compile, ThrowsMessage<Error>(HasSubstr("limit of 1 MiB")));
}

TEST(XGrammarPatches, ReportsWhatAMatcherKeeps) {
  EXPECT_GT(bytes_kept(regex_rule("a*"), std::string(1000, 'a')), 1000 * sizeof(int));
}

TEST(XGrammarPatches, KeepsOneTableOfStates) {
  const auto chain = [](int rules) {
    std::string grammar = "root ::= r0\n";
    for (int rule = 0; rule < rules; ++rule)
      grammar += fmt::format("r{} ::= \"a\" r{} \"b\"\n", rule, rule + 1);
    return bytes_kept(grammar + fmt::format("r{} ::= \"c\"", rules), std::string(rules, 'a'));
  };
  EXPECT_LT(chain(400), 5 * chain(100));
}

TEST(XGrammarPatches, ForgetsAFailedCompile) {
  auto compiler = new_compiler();
  {
    const WorkGuard guard(1h, 0);
    EXPECT_THROW(compiler.CompileGrammar(regex_rule("a")), Error);
  }
  EXPECT_NO_THROW(compiler.CompileGrammar(regex_rule("a")));
}

TEST(XGrammarPatches, NamesTheRuleAfterALongRepetition) {
  EXPECT_THAT([] { matching("a{0,140}b{0,140}[", {}); }, ThrowsMessage<Error>(HasSubstr("rule root")));
}

TEST(XGrammarPatches, KeepsCountedRepetitionsApart) {
  EXPECT_THAT(matching("a|b{0,200}|c{0,200}", {"a", "bb", "", "ba", "bc"}), ElementsAre("a", "bb", ""));
}

TEST(XGrammarPatches, MergesAStateOnceInARound) {
  EXPECT_THAT(matching("b{1,2}|a|b", {"a", "bb", "ab"}), ElementsAre("a", "bb"));
}

TEST(XGrammarPatches, SkipsAllOfAnOptionalGroup) {
  EXPECT_THAT(matching("(ab*)?", {"", "a", "abb", "b"}), ElementsAre("", "a", "abb"));
}

TEST(XGrammarPatches, RepeatsAllOfAGroup) {
  EXPECT_THAT(matching("(ab?){2,}", {"aa", "abaab", "ab", "aabb"}), ElementsAre("aa", "abaab"));
}

TEST(XGrammarPatches, RefusesASchema) {
  EXPECT_THAT([] { new_compiler().CompileLark("start: %json {}"); },
              ThrowsMessage<std::exception>(HasSubstr("a JSON schema is not supported")));
}

// In the formats below, $0 and $1 are the two holes. `filler` puts another format in their place.
std::string structural_tag(std::string format, const std::function<std::string(int)>& filler) {
  for (std::size_t at = format.find('$'); at != std::string::npos; at = format.find('$'))
    format.replace(at, 2, filler(format[at + 1] - '0'));
  return R"({"type": "structural_tag", "format": )" + format + "}";
}

std::string hole_format(int hole) { return fmt::format(R"({{"type": "token", "token": {}}})", kHole + hole); }

GrammarMatcher matcher_with_holes(const std::string& format) {
  return GrammarMatcher(new_compiler().CompileStructuralTag(structural_tag(format, hole_format)));
}

TEST(XGrammarHoles, AreExpectedPassedAndTakenBack) {
  GrammarMatcher matcher = matcher_with_holes(
      R"({"type": "tag", "begin": "<", "content": {"type": "or", "elements": [$1, $0, $1]}, "end": ">"})");
  EXPECT_FALSE(matcher.AcceptHole(kHole));
  EXPECT_THAT(allowed(matcher), ElementsAre("<"));
  ASSERT_TRUE(matcher.AcceptString("<"));
  EXPECT_THAT(allowed(matcher), IsEmpty());
  EXPECT_FALSE(matcher.AcceptHole(kHole + 2) || matcher.AcceptHole(0) || matcher.AcceptString(">"));
  ASSERT_TRUE(matcher.AcceptHole(kOtherHole));
  EXPECT_THAT(matcher.ExpectedHoles(), IsEmpty());
  ASSERT_TRUE(matcher.AcceptString(">") && matcher.IsCompleted());
  matcher.Rollback(2);
  EXPECT_THAT(matcher.ExpectedHoles(), ElementsAre(kHole, kOtherHole));
}

TEST(XGrammarHoles, AreNotAmongAnyTokens) {
  GrammarMatcher matcher = matcher_with_holes(R"({"type": "or", "elements": [$0, {"type": "any_tokens"}]})");
  EXPECT_FALSE(matcher.AcceptHole(kOtherHole));
  ASSERT_TRUE(matcher.AcceptHole(kHole));
  EXPECT_THAT(allowed(matcher), IsEmpty());
}

TEST(XGrammarHoles, LeaveOtherIdsOutsideTheVocabularyRefused) {
  EXPECT_THAT([] { matcher_with_holes(hole_format(-1)); }, ThrowsMessage<Error>(HasSubstr("vocabulary")));
}

// The reference matcher has the bytes 1 and 2, which no token holds, in place of the holes.
void expect_alike(GrammarMatcher& matcher, GrammarMatcher& reference, const std::string& text,
                  int& holes_passed) {
  ASSERT_EQ(matcher.IsCompleted(), reference.IsCompleted()) << text;
  std::vector<std::string> tokens;
  for (const std::string& token : kVocabulary) {
    if (!reference.AcceptString(token)) continue;
    tokens.push_back(token);
    reference.Rollback(1);
  }
  ASSERT_EQ(allowed(matcher), tokens) << text;
  if (text.size() == 7) return;

  const std::vector<int> holes = matcher.ExpectedHoles();
  for (const char next : std::string_view("a<>,\1\2")) {
    const bool is_hole = next <= 2;
    const int hole = kHole + next - 1;
    // Free text would accept the reference's bytes anywhere.
    if (is_hole && !std::ranges::binary_search(holes, hole)) {
      ASSERT_FALSE(matcher.AcceptHole(hole)) << text;
      if (tokens.size() > kVocabulary.size() / 2) continue;
    }
    const bool accepted = reference.AcceptString({next});
    ASSERT_EQ(is_hole ? matcher.AcceptHole(hole) : matcher.AcceptString({next}), accepted) << text << next;
    if (!accepted) continue;
    holes_passed += is_hole;
    ASSERT_NO_FATAL_FAILURE(expect_alike(matcher, reference, text + next, holes_passed));
    matcher.Rollback(1);
    reference.Rollback(1);
  }
}

TEST(XGrammarHoles, ActAsTextThatNoTokenHoldsInEveryFormat) {
  const std::string a = R"({"type": "const_string", "value": "a"})";
  const std::string letters = R"({"type": "regex", "pattern": "[ab]*"})";
  const std::string tag = R"({"type": "tag", "begin": "<", "content": $0, "end": ">"})";
  const std::string other_tag = R"({"type": "tag", "begin": "<a", "content": $1, "end": [">", ""]})";
  const auto list = [](const char* type, const std::string& elements) {
    return fmt::format(R"({{"type": "{}", "elements": [{}]}})", type, elements);
  };
  const std::string formats[] = {
      "$0",
      list("sequence", a + ", $0, $1, " + a),
      list("sequence", letters + ", $0, " + letters),
      list("sequence", letters + ", " + list("or", "$0, " + a) + ", " + tag),
      list("or", tag + ", " + other_tag + ", $1"),
      R"({"type": "star", "content": $0})",
      R"({"type": "star", "content": )" + list("sequence", a + R"(, {"type": "optional", "content": $1})") +
          "}",
      R"({"type": "repeat", "min": 2, "max": 200, "content": )" + list("or", "$0, " + tag) + "}",
      R"({"type": "tags_with_separator", "separator": ",", "tags": [)" + tag + ", " + other_tag + "]}",
      R"({"type": "triggered_tags", "triggers": ["<"], "tags": [)" + tag + ", " + other_tag + "]}",
  };
  // One compiler makes them all, twice, so that each meets the others' rules and its own in the rule cache.
  auto compiler = new_compiler();
  const auto byte_format = [](int hole) {
    return fmt::format(R"({{"type": "const_string", "value": "\u000{}"}})", hole + 1);
  };
  for (int round = 0; round < 2; ++round) {
    for (const std::string& format : formats) {
      SCOPED_TRACE(format);
      GrammarMatcher matcher(compiler.CompileStructuralTag(structural_tag(format, hole_format)));
      GrammarMatcher reference(compiler.CompileStructuralTag(structural_tag(format, byte_format)));
      int holes_passed = 0;
      expect_alike(matcher, reference, "", holes_passed);
      EXPECT_GT(holes_passed, 0);
    }
  }
}

}  // namespace
}  // namespace moesaic::xgrammar_patches

#endif
