#include "text/regular/string_set.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "text/regular/regex.h"
#include "text/regular/samples.h"

namespace moesaic {
namespace {

StringSet string_set(const std::string& pattern, std::int64_t min, std::int64_t max) {
  return {std::make_shared<const Automaton>(strings_matching(pattern)), min, max};
}

StringSet::Position position_after(const StringSet& set, const std::string& text) {
  StringSet::Position position = set.start();
  for (const char letter : text)
    if (position.state != Automaton::kDead)
      position = {set.language().next(position.state, letter), position.length + 1};
  return position;
}

TEST(StringSet, AgreesWithAListOfItsStrings) {
  std::mt19937 random(5);
  const std::vector<std::string> texts = all_texts({"a", "b"}, 7);
  const std::vector<std::string> prefixes = all_texts({"a", "b"}, 4);
  for (int round = 0; round < 400; ++round) {
    const std::string pattern = "^(?=[ab]*$)" + random_pattern(random, 1) + "$";
    const std::int64_t min = random() % 7;
    const std::int64_t max = 2 + random() % 6;
    SCOPED_TRACE(fmt::format("{} from {} to {}", pattern, min, max));
    const StringSet set = string_set(pattern, min, max);
    std::vector<std::string> members;
    for (const std::string& text : texts) {
      const bool is_member =
          std::ssize(text) >= min && std::ssize(text) <= max && set.language().matches(text);
      ASSERT_EQ(set.contains(text), is_member);
      if (is_member) members.push_back(text);
    }
    std::sort(members.begin(), members.end());
    ASSERT_EQ(set.list(members.size()), members);
    ASSERT_TRUE(members.empty() || !set.list(members.size() - 1));

    const auto count_from = [&](const std::string& prefix) {
      return std::lower_bound(members.begin(), members.end(), prefix + "c") -
             std::lower_bound(members.begin(), members.end(), prefix);
    };
    for (const std::string& prefix : prefixes) {
      const StringSet::Position position = position_after(set, prefix);
      const std::int64_t count = count_from(prefix);
      ASSERT_EQ(set.can_end(position), count > 0) << prefix;
      if (count == 0) continue;
      ASSERT_EQ(set.is_end(position), set.contains(prefix));
      ASSERT_EQ(set.takes_any_of(position, 'b', 'z'), count_from(prefix + "b") > 0);
      ASSERT_TRUE(set.has_more_than(position, count - 1));
      ASSERT_FALSE(set.has_more_than(position, count));
    }
  }
}

TEST(StringSet, KnowsPeriodicLengthsAtAnySize) {
  for (const std::int64_t base : {std::int64_t{0}, std::int64_t{6'000'000'000'000'000}}) {
    for (std::int64_t length = 1; length <= 12; ++length) {
      EXPECT_EQ(string_set("^(ab)*$", base + length, base + length).empty(), length % 2 != 0);
      EXPECT_EQ(string_set("^((aa)*|(bbb)*)$", base + length, base + length).empty(),
                length % 2 != 0 && length % 3 != 0);
      EXPECT_EQ(string_set("^(a{6})*$", base + length, base + length + 3).empty(),
                length % 6 == 1 || length % 6 == 2);
    }
  }
}

TEST(StringSet, AMinLengthAloneRulesOutOnlyTheShortBranches) {
  const StringSet set = string_set("^(a{1,5000}|b{1,4999}|c+)$", 5000, StringSet::kUnbounded);
  EXPECT_TRUE(set.can_end(position_after(set, "a")));
  EXPECT_FALSE(set.can_end(position_after(set, "b")));
  EXPECT_FALSE(set.has_more_than(position_after(set, "a"), 1));
  EXPECT_TRUE(set.has_more_than(position_after(set, "c"), INT64_MAX));
}

TEST(StringSet, CountsCharactersAndNotBytes) {
  const StringSet set = string_set("", 2, 2);
  EXPECT_TRUE(set.contains("é😀"));
  EXPECT_FALSE(set.contains("😀"));
  constexpr std::int64_t kScalarValues = 0x110000 - 0x800;
  EXPECT_TRUE(set.has_more_than(set.start(), kScalarValues * kScalarValues - 1));
  EXPECT_FALSE(set.has_more_than(set.start(), kScalarValues * kScalarValues));
  EXPECT_THAT(*string_set("^[é😀]$", 0, 9).list(2), testing::ElementsAre("é", "😀"));
}

TEST(StringSet, RefusesToCountForEver) {
  const StringSet set = string_set("^a*$", 1'000'000'000'000, 1'000'000'000'000);
  EXPECT_THAT(error_of([&] { set.has_more_than(set.start(), 1); }), testing::HasSubstr("too complex"));
}

}  // namespace
}  // namespace moesaic
