#include "text/regular/number_set.h"

#include <gmock/gmock.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <set>

#include "text/regular/decimal.h"
#include "text/regular/samples.h"

namespace moesaic {
namespace {

constexpr std::string_view kNumberCharacters = "0123456789.eE+-";

// A SmallSet is a NumberSet of hundredths, with its members worked out in integers.
struct SmallSet {
  explicit SmallSet(std::mt19937& random) {
    const auto draw = [&](std::initializer_list<int> values) {
      return values.begin()[random() % values.size()];
    };
    const int unit = draw({1, 10, 100});
    const auto text = [](int hundredths) { return fmt::format("{}e-2", hundredths); };
    const auto near_zero = [&] { return unit * (static_cast<int>(random() % 60) - 30); };
    const int min = near_zero();
    const int max = min + unit * draw({0, 1, 5, 30, 130});
    const bool has_min = random() % 2;
    const bool has_max = random() % 2;
    const int step = draw({1, 2, 5, 25, 30}) * draw({1, unit});
    const int other_step = draw({1, 1, 1, 3, 4});
    const int banned_step = draw({0, 0, 4, 15, 100, 300});
    const int left_out = near_zero();
    const int taken_one = near_zero();
    only_integers = random() % 3 == 0;

    set = set.above(text(min), has_min).below(text(max), has_max).multiples_of(text(step));
    set = set.multiples_of(text(other_step)).without(text(left_out));
    if (banned_step > 0) set = set.without_multiples_of(text(banned_step));
    if (only_integers) set = set.integers();
    taken = {text(taken_one)};
    for (int value = min + !has_min; value <= max - !has_max; ++value) {
      if (value % step == 0 && value % other_step == 0 && (banned_step == 0 || value % banned_step != 0) &&
          value != left_out && value != taken_one && (!only_integers || value % 100 == 0))
        members.push_back(value);
    }
  }

  // Returns every spelling with at most `zeros` zeros at the end of its fraction.
  std::set<std::string> spellings(int zeros) const {
    std::set<std::string> result;
    const auto add = [&](const std::string& whole, std::string fraction, const std::string& exponent) {
      fraction.erase(fraction.find_last_not_of('0') + 1);
      for (int added = 0; added <= (only_integers ? 0 : zeros); ++added, fraction += '0')
        result.insert(whole + (fraction.empty() ? "" : ".") + fraction + exponent);
    };
    for (const int member : members) {
      const std::string sign = member < 0 ? "-" : "";
      const int size = std::abs(member);
      add(sign + std::to_string(size / 100), fmt::format("{:02}", size % 100), "");
      if (size == 0 || only_integers) continue;
      const std::string digits = std::to_string(size);
      const int exponent = static_cast<int>(digits.size()) - 3;
      for (const std::string mark : {"e", "E", "e+", "E+", "e-", "E-"}) {
        if (exponent != 0 && mark.ends_with('-') != (exponent < 0)) continue;
        for (int width = 1; width <= 3; ++width)
          add(sign + digits[0], digits.substr(1), fmt::format("{}{:0{}}", mark, std::abs(exponent), width));
      }
    }
    return result;
  }

  NumberSet set;
  bool only_integers;
  std::vector<std::string> taken;
  std::vector<int> members;
};

TEST(NumberSet, AgreesWithEverySpellingOfItsMembers) {
  constexpr int kLongest = 6;
  std::mt19937 random(6);
  for (int round = 0; round < 100; ++round) {
    const SmallSet small(random);
    if (small.members.size() > 150) continue;
    SCOPED_TRACE(small.set.key() + " but " + small.taken[0]);
    ASSERT_EQ(small.set.has_other_than(small.taken), !small.members.empty());
    const std::set<std::string> spellings = small.spellings(kLongest);
    for (std::vector<std::string> prefixes = {""}; !prefixes.empty();) {
      const std::string prefix = prefixes.back();
      prefixes.pop_back();
      for (const char character : kNumberCharacters) {
        const std::string text = prefix + character;
        const auto next = spellings.lower_bound(text);
        const bool can_start = next != spellings.end() && next->starts_with(text);
        ASSERT_EQ(small.set.can_start(text, small.taken), can_start) << text;
        ASSERT_EQ(small.set.contains(text, small.taken), can_start && *next == text) << text;
        if (can_start && text.size() < kLongest) prefixes.push_back(text);
      }
    }
  }
}

// Writes characters for as long as it may, and repeats one often, as a model in a rut does.
std::string written_to_the_end(const NumberSet& set, std::mt19937& random) {
  const char favourite = "0095"[random() % 4];
  const unsigned rut = random() % 2 == 0 ? 2 : 50;
  std::string text;
  while (text.size() < 2000) {
    if (random() % rut != 0 && set.can_start(text + favourite)) {
      text += favourite;
      continue;
    }
    std::string allowed;
    for (const char character : kNumberCharacters)
      if (set.can_start(text + character)) allowed += character;
    if (allowed.empty()) break;
    text += allowed[random() % allowed.size()];
  }
  return text;
}

TEST(NumberSet, EveryStartEndsInAMemberThatHoldsAsADouble) {
  const NumberSet all;
  const NumberSet small = all.above("-20", true).below("20", true);
  const std::vector<std::pair<NumberSet, bool (*)(double)>> cases = {
      {all, [](double x) { return std::isfinite(x); }},
      {all.above("0", false).below("1", false), [](double x) { return x > 0 && x < 1; }},
      {all.above("-0.1", false).below("-1e-320", false), [](double x) { return x > -0.1 && x < -1e-320; }},
      {all.above("0.3", false).below("0.3000000000000002", false),
       [](double x) { return x > 0.3 && x < 0.3000000000000002; }},
      {all.above("1.7e308", true), [](double x) { return x >= 1.7e308 && std::isfinite(x); }},
      {small.without("0").without("0.5").without("10"),
       [](double x) { return x != 0 && x != 0.5 && x != 10; }},
      {all.without_multiples_of("1"), [](double x) { return x != std::trunc(x); }},
      {small.without_multiples_of("5"), [](double x) { return std::abs(x) <= 20; }},
      {small.multiples_of("0.25").without_multiples_of("1"),
       [](double x) { return std::fmod(x, 0.25) == 0 && x != std::trunc(x); }},
      {all.above("1e308", true).multiples_of("7e-300"),
       [](double x) { return x >= 1e308 && std::isfinite(x); }},
  };
  std::mt19937 random(7);
  for (const auto& [set, holds] : cases) {
    for (int round = 0; round < 20; ++round) {
      const std::string text = written_to_the_end(set, random);
      ASSERT_TRUE(set.contains(text)) << text << " in " << set.key();
      ASSERT_TRUE(holds(std::strtod(text.c_str(), nullptr))) << text << " in " << set.key();
    }
  }
}

TEST(NumberSet, EveryDoubleCanBeWrittenBetweenItsNeighbours) {
  std::mt19937_64 random(8);
  std::vector<double> values = {
      0, 1e-8, 1e22, 1.2345678901234567e-4, 2 * DBL_TRUE_MIN, std::nextafter(DBL_MAX, 0)};
  while (values.size() < 500) {
    const double value =
        values.size() % 2 == 0 ? std::bit_cast<double>(random()) : std::ldexp(random(), -(random() % 80));
    if (std::isfinite(value)) values.push_back(value);
  }
  for (const double value : values) {
    const std::string text = fmt::format("{}", value);
    const std::string lower = fmt::format("{}", std::nextafter(value, -HUGE_VAL));
    const std::string upper = fmt::format("{}", std::nextafter(value, HUGE_VAL));
    for (const NumberSet& set : {NumberSet(), NumberSet().above(lower, false).below(upper, false),
                                 NumberSet().without(lower).without(upper)}) {
      for (std::size_t size = 1; size <= text.size(); ++size)
        ASSERT_TRUE(set.can_start(text.substr(0, size))) << text;
      ASSERT_TRUE(set.contains(text)) << text;
    }
  }
}

TEST(NumberSet, SpellingsAreThoseOfJsonWithinTheRangeOfADouble) {
  const NumberSet all;
  for (const char* text :
       {"-0.5", "0.0", "1e-08", "1.5E+308", "5e-324", "0.12345678901234567", "123456789012345678.5"})
    EXPECT_TRUE(all.contains(text)) << text;
  for (const char* text : {"+1", "01", ".5", "1.e", "--", "10e1", "0e1", "0.5e1", "1e0001", "2e308", "1e-324",
                           "1 ", "0.123456789012345678", "0.0000000000000000000000000"})
    EXPECT_FALSE(all.can_start(text)) << text;
  EXPECT_TRUE(all.contains(std::string(309, '1')));
  EXPECT_FALSE(all.can_start(std::string(310, '1')));
  EXPECT_TRUE(all.above("0", false).contains("0." + std::string(40, '0') + "1"));
}

TEST(NumberSet, PlainIntegersAreExactAndTheRestAreReadAsDoubles) {
  const NumberSet large = NumberSet().above("9007199254740992", false);
  EXPECT_TRUE(large.contains("9007199254740993"));
  EXPECT_FALSE(large.contains("9007199254740993.0"));
  EXPECT_FALSE(NumberSet().below("1", false).can_start("0.99999999999999999"));
  const std::vector<std::string> taken = {"9007199254740996", "0.1"};
  EXPECT_TRUE(large.contains("9007199254740995", taken));
  EXPECT_FALSE(large.contains("9007199254740996", taken));
  EXPECT_FALSE(NumberSet().contains("0.10000000000000001", taken));
}

TEST(NumberSet, KnowsWhenNothingIsLeft) {
  NumberSet set = NumberSet().above("1", true).below("500", true).integers();
  for (int number = 1; number < 500; ++number) set = set.without(std::to_string(number));
  EXPECT_FALSE(set.empty());
  EXPECT_FALSE(set.can_start("4"));
  EXPECT_TRUE(set.without("5e2").empty());
  EXPECT_TRUE(NumberSet().multiples_of("6").without_multiples_of("1.5").empty());
  EXPECT_TRUE(NumberSet().integers().without_multiples_of("0.5").empty());
  EXPECT_TRUE(NumberSet().above("1e400", true).empty());
  EXPECT_TRUE(NumberSet().multiples_of("7e200").multiples_of(std::string(200, '1')).without("0").empty());
}

TEST(NumberSet, KeysAndCanonicalTextsTellOnlyDifferentThingsApart) {
  const NumberSet all;
  std::set<std::string> keys;
  for (const NumberSet& set :
       {all, all.integers(), all.above("1", true), all.above("1", false), all.below("-1", true),
        all.multiples_of("1"), all.without_multiples_of("2"), all.without("2"), all.without("0")})
    EXPECT_TRUE(keys.insert(set.key()).second) << set.key();
  EXPECT_EQ(all.above("1.0", true).without("3").key(), all.without("30e-1").above("1", true).key());

  const std::vector<std::pair<std::string, std::string>> texts = {
      {"10e-1", "1"},    {"-0.0", "0"},       {"-1.250E+1", "-12.5"}, {"1e3", "1000"},
      {"5e-3", "0.005"}, {"12e-9", "1.2e-8"}, {"10e99", "1e100"}};
  for (const auto& [text, canonical] : texts) EXPECT_EQ(Decimal::parse(text).text(), canonical);
}

TEST(NumberSet, RefusesNumbersBeyondItsLimits) {
  using testing::HasSubstr;
  EXPECT_THAT(error_of([] { NumberSet().multiples_of("0"); }), HasSubstr("not positive"));
  EXPECT_THAT(error_of([] { NumberSet().multiples_of("1e-9999"); }), HasSubstr("exponent beyond 1000"));
  EXPECT_THAT(error_of([] { NumberSet().above(std::string(401, '1'), true); }),
              HasSubstr("400 significant digits"));
  EXPECT_THAT(error_of([] { Decimal::parse("1e99999999999"); }), HasSubstr("usable size"));
}

}  // namespace
}  // namespace moesaic
