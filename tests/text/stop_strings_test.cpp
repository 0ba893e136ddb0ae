#include "text/stop_strings.h"

#include <gtest/gtest.h>

#include <random>

#include "core/error.h"

namespace moesaic {
namespace {

TEST(StopStrings, HoldsBackOnlyWhatMayStillMatch) {
  StopStrings stops({"END", "。\n"}, false);
  EXPECT_EQ(stops.push("the E"), "the ");
  EXPECT_EQ(stops.push("N"), "");
  EXPECT_EQ(stops.push("V、"), "ENV、");
  EXPECT_EQ(stops.push("好。"), "好");
  EXPECT_EQ(stops.finish(), "。");
  EXPECT_EQ(stops.matched(), std::nullopt);
}

TEST(StopStrings, EmitsNothingPastTheMatch) {
  for (const bool include_match : {false, true}) {
    StopStrings stops({"END"}, include_match);
    EXPECT_EQ(stops.push("a END b"), include_match ? "a END" : "a ");
    EXPECT_EQ(stops.push("c"), "");
    EXPECT_EQ(stops.finish(), "");
    EXPECT_EQ(stops.matched(), "END");
  }
}

TEST(StopStrings, RefusesAnEmptyString) { EXPECT_THROW(StopStrings({"a", ""}, false), Error); }

using Outcome = std::pair<std::string, std::optional<std::string>>;

Outcome by_definition(std::string_view text, const std::vector<std::string>& stops, bool include_match) {
  for (std::size_t end = 0; end <= text.size(); ++end) {
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop))
        return {std::string(text.substr(0, include_match ? end : end - stop.size())), stop};
    }
  }
  return {std::string(text), std::nullopt};
}

TEST(StopStrings, DoesNotDependOnHowTheTextIsDivided) {
  std::mt19937 random(5);
  const auto letters = [&](std::size_t count) {
    std::string text(count, 'a');
    for (char& letter : text) letter += random() % 2;
    return text;
  };
  for (int round = 0; round < 5000; ++round) {
    std::vector<std::string> list(random() % 4);
    for (std::string& stop : list) stop = letters(1 + random() % 7);
    const std::string text = letters(random() % 40);
    const bool include_match = random() % 2;

    StopStrings stops(list, include_match);
    std::string emitted;
    for (std::size_t begin = 0, size; begin < text.size(); begin += size) {
      size = random() % 9;
      emitted += stops.push(text.substr(begin, size));
    }
    emitted += stops.finish();
    ASSERT_EQ(Outcome(emitted, stops.matched()), by_definition(text, list, include_match));
  }
}

}  // namespace
}  // namespace moesaic
