#include "text/regular/automaton.h"

#include <gmock/gmock.h>

#include "core/threads/work_guard.h"
#include "text/regular/regex.h"
#include "text/regular/samples.h"

namespace moesaic {
namespace {

using testing::HasSubstr;

TEST(Automaton, OperatorsAreThoseOfSetsAndEqualLanguagesCompareEqual) {
  std::mt19937 random(1);
  const std::vector<std::string> texts = all_texts({"a", "b", " "}, 4);
  for (int round = 0; round < 200; ++round) {
    const Automaton left = strings_matching("^" + random_pattern(random, 1));
    const Automaton right = strings_matching(random_pattern(random, 1) + "$");
    const Automaton both = left & right;
    const Automaton either = left | right;
    const Automaton others = ~left;
    for (const std::string& text : texts) {
      ASSERT_EQ(both.matches(text), left.matches(text) && right.matches(text));
      ASSERT_EQ(either.matches(text), left.matches(text) || right.matches(text));
      ASSERT_NE(others.matches(text), left.matches(text));
    }
    ASSERT_TRUE(~others == left);
    ASSERT_TRUE(either == ~(others & ~right));
    ASSERT_TRUE((both | (left & ~right)) == left);
    ASSERT_TRUE((left & others).empty());
    ASSERT_TRUE((left | others) == Automaton::any());
  }
}

TEST(Automaton, ListsAndLengthsAreThePatternsThatSayTheSame) {
  const std::vector<std::string> texts = {"né", "", "nè", "ne", "n", "😀", "ne"};
  EXPECT_TRUE(Automaton::one_of(texts) == strings_matching("^(n[eèé]?|😀)?$"));
  EXPECT_TRUE(Automaton::one_of({}) == Automaton());
  EXPECT_TRUE(Automaton::of_length(2, 4) == strings_matching("^[^]{2,4}$"));
  EXPECT_TRUE(Automaton::of_length(3, -1) == strings_matching("[^]{3}"));
  EXPECT_TRUE(Automaton::of_length(3, 2).empty());
  EXPECT_EQ(Automaton().start(), Automaton::kDead);
}

TEST(Automaton, TakesNoSurrogateAndNoBrokenText) {
  const Automaton any = Automaton::any();
  for (const char32_t character : {0x0, 0xD7FF, 0xE000, 0x10FFFF})
    EXPECT_EQ(any.next(any.start(), character), any.start());
  for (const char32_t character : {0xD800, 0xDFFF, 0x110000})
    EXPECT_EQ(any.next(any.start(), character), Automaton::kDead);
  EXPECT_FALSE(any.matches("\xC3"));
}

TEST(Automaton, TenThousandStringsShareTheirStates) {
  std::vector<std::string> texts;
  for (int number = 10'000; number < 20'000; ++number) texts.push_back("item " + std::to_string(number));
  const Automaton automaton = Automaton::one_of(texts);
  EXPECT_EQ(automaton.states(), 11);
  EXPECT_TRUE(automaton == strings_matching(R"(^item 1\d{4}$)"));
}

TEST(Automaton, StopsAtItsLimitAndAtTheGuard) {
  EXPECT_THAT(error_of([] { Automaton::of_length(0, INT64_MAX); }), HasSubstr("limit of 1048576 states"));
  const Automaton left = strings_matching("^(.{251})*$");
  const Automaton right = strings_matching("^(.{257})*$");
  const WorkGuard guard(std::chrono::hours(1), 1 << 20);
  EXPECT_THAT(error_of([&] { return left & right; }), HasSubstr("limit of 1 MiB"));
}

}  // namespace
}  // namespace moesaic
