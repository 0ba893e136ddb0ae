#include "text/regular/regex.h"

#include <gmock/gmock.h>

#include "core/threads/work_guard.h"
#include "text/regular/samples.h"
#include "text/tokenizer/pattern.h"

namespace moesaic {
namespace {

using testing::HasSubstr;

TEST(Regex, FindsWhatOnigurumaFinds) {
  std::mt19937 random(2);
  const std::vector<std::string> texts = all_texts({"a", "b", " "}, 4);
  int compared = 0;
  for (int round = 0; round < 1000; ++round) {
    const auto drawn = [&](std::mt19937& from, bool unrolled) {
      const std::string body = random_pattern(from, 2, unrolled);
      return round % 2 == 0 ? "^" + body + "$" : body;
    };
    std::mt19937 same_random = random;
    const std::string pattern = drawn(random, false);
    const Automaton automaton = strings_matching(pattern);
    std::optional<Pattern> reference;
    // Oniguruma refuses to repeat a group that has nothing but an assertion.
    if (error_of([&] { reference = Pattern::regex(drawn(same_random, true), "reference"); }) != "no error")
      continue;
    ++compared;
    for (const std::string& text : texts)
      ASSERT_EQ(automaton.matches(text), reference->occurs_in(text))
          << "/" << pattern << "/ on '" << text << "'";
  }
  EXPECT_GT(compared, 800);
}

struct PatternExample {
  std::string pattern;
  std::vector<std::string> found;
  std::vector<std::string> not_found;
};

void expect_examples(const std::vector<PatternExample>& examples) {
  for (const auto& [pattern, found, not_found] : examples) {
    const Automaton automaton = strings_matching(pattern);
    for (const std::string& text : found) EXPECT_TRUE(automaton.matches(text)) << pattern << " on " << text;
    for (const std::string& text : not_found)
      EXPECT_FALSE(automaton.matches(text)) << pattern << " on " << text;
  }
}

TEST(Regex, MeansWhatItDoesInJavaScript) {
  expect_examples({
      {"", {"", "x"}, {}},
      {"^a|b$", {"ax", "xb"}, {"xa", "b\n", "x\na"}},
      {"^.$", {"😀", "\t"}, {"\n", "\r", "\u2028", "ab"}},
      {R"(^\d\w\s$)", {"1_\u00A0", "0a\uFEFF"}, {"٣a ", "1é ", "1a\u200B"}},
      {R"(^\uD83D\uDE00\u{1F601}\x41\cJ\0?[\b]$)", {"😀😁A\n\b"}, {"😀😁A\nb"}},
      {R"(^[\uD83D\uDE00-\uD83D\uDE02]$)", {"😁"}, {"😃"}},
      {R"(^\p{Lu}\P{L}\p{Script=Greek}[^\p{N}]$)", {"É1λx"}, {"é1λx", "Éaλx", "É1lx", "É1λ½"}},
      {R"(^(?<year>\d{2})+?[^]$)", {"1234\n"}, {"123\n"}},
      {"a[]", {}, {"a", "a]"}},
      {"^(a|(?=b)){3}b$", {"b", "ab", "aaab"}, {"aaaab"}},
      {"^((?=a)|a){2}$", {"a", "aa"}, {""}},
      {R"(^\-\_{a}]x{$)", {"-_{a}]x{"}, {}},
      {R"(^[\w-.]+[+-]$)", {"a-.+"}, {",+", "a,"}},
  });
}

TEST(Regex, TakesWhatPythonAndRustUsersWrite) {
  expect_examples({
      {R"(\A(?P<n>a{,2})(?#note)\Z)", {"", "aa"}, {"aaa", "a\n"}},
      {R"((?i)^straße[^k]\z)", {"STRAẞEx"}, {"strassex", "straßeK"}},
      {"^a(?i:b)c((?i)d)e$", {"aBcDe"}, {"ABcde", "abCde", "abcdE"}},
      {"(?s)^.$", {"\n"}, {""}},
      {"(?m)^b$", {"a\nb\nc"}, {"ab\nc"}},
      {R"(^\pL\x{E9}\U0001F600$)", {"жé😀"}, {"1é😀"}},
      {"^[[:alpha:][:digit:]_]+[[:punct:]]$", {"a1_$"}, {"é$", "a1"}},
      {"^[^]]+[]x]$", {"ab]", "ax"}, {"]]"}},
  });
}

TEST(Regex, TakesTheShapesThatSchemaLibrariesWrite) {
  const std::string label = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?";
  std::string longest_name;
  while (longest_name.size() < 252) longest_name += "abc.";
  expect_examples({
      {R"(^(?!^[-+.]*$)[+-]?0*(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)",
       {"-007.2500", "1."},
       {".", "1234.5", "1.234"}},
      {R"(^(?!\.)(?!.*\.\.)[\w.]*\w@(\w+\.)+[a-z]{2,}$)", {"a.b@c.de"}, {".a@c.de", "a..b@c.de"}},
      {R"(^(?=.{1,253}$))" + label + R"((?:\.)" + label + ")*$",
       {longest_name + "a"},
       {longest_name + "ab", "a-.b"}},
      {R"(^(\p{Extended_Pictographic}|\p{Emoji_Component})+$)", {"👩‍👧", "🇫🇷"}, {"a"}},
      {R"(^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?!.*\s).{8,64}$)", {"Passw0rd"}, {"Password", "Pass w0rd", "Pas5"}},
  });
}

TEST(Regex, CountsDoNotMultiplyStates) {
  EXPECT_EQ(strings_matching("^.{1,5000}$").states(), 5001);
  EXPECT_EQ(strings_matching("a{5000}").states(), 5001);
  EXPECT_EQ(strings_matching("a.{0,200}$").states(), 202);
  EXPECT_TRUE(strings_matching("^(a+b?){1,4294967296}$") == strings_matching("^(ab?)+$"));
  EXPECT_TRUE(strings_matching("^.{1,64}@.{1,255}$").matches(std::string(320, '@')));
}

TEST(Regex, RefusalsNameTheirCause) {
  const std::vector<std::pair<std::string, std::string>> refusals = {
      {R"((a)\1)", "back-references"},
      {R"((?<n>a)\k<n>)", "back-references"},
      {"(?P<n>a)(?P=n)", "back-references"},
      {"(?<=ab)c", "lookbehind"},
      {"(?>a)", "atomic groups"},
      {"a*+", "possessive"},
      {"(?(1)a)", "conditional"},
      {"(?x)a", "'x'"},
      {R"(\Qa\E)", R"('\Q')"},
      {R"(\p{Nonsense})", "'Nonsense'"},
      {R"(\u{110000})", "U+10FFFF"},
      {"(a", "lacks its ')'"},
      {"a)", "closes no group"},
      {"[a", "lacks its ']'"},
      {"[z-a]", "'z' to 'a' is out of order"},
      {"a{3,2}", "{3,2} are out of order"},
      {"a**", "nothing to repeat"},
      {"a\\", "backslash"},
      {"\xFF", "UTF-8"},
      {std::string(100'000, '('), "nested more than 200 deep"},
  };
  for (const auto& refusal : refusals)
    EXPECT_THAT(error_of([&] { strings_matching(refusal.first); }), HasSubstr(refusal.second));
}

TEST(Regex, AnyTextIsCompiledOrRefused) {
  std::mt19937 random(3);
  int compiled = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string pattern;
    for (unsigned size = random() % 8; size > 0; --size)
      pattern += pick(random, {"(", "(?", ")", "[", "[:", "]", "{", "}", "\\", "\\u", "\\p",
                               "^", "-",  ",", "<", "=",  "*", "|", "2", "c",  "i",   "é"});
    compiled += error_of([&] { strings_matching(pattern); }) == "no error";
  }
  EXPECT_GT(compiled, 1000);
  EXPECT_LT(compiled, 4000);
}

TEST(Regex, AnExponentialPatternStopsAtTheGuard) {
  const WorkGuard guard(std::chrono::hours(1), 2 << 20);
  EXPECT_THAT(error_of([] { strings_matching("a.{40}$"); }), HasSubstr("limit of 2 MiB"));
}

}  // namespace
}  // namespace moesaic
