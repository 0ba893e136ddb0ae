#include "core/json_view.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

namespace moesaic {
namespace {

using testing::ElementsAre;
using testing::Property;
using testing::StrEq;
using testing::Throws;
using testing::ThrowsMessage;

JsonView strict_view(std::string_view text) {
  return JsonView::strict(parse_sorted_json(text, ""), "a.json");
}

auto rejects_with(const std::string& message) { return ThrowsMessage<JsonError>(StrEq(message)); }

TEST(JsonView, OnlyALaxViewConvertsBetweenTypes) {
  constexpr std::string_view kText = R"({"count": "64", "whole": 64.0, "on": 1})";
  const JsonView lax = JsonView::parse(kText, "the body");
  EXPECT_EQ(lax["count"].integer(1), 64);
  EXPECT_EQ(lax["on"].boolean(), true);

  const JsonView strict = strict_view(kText);
  EXPECT_EQ(strict["whole"].integer(1), 64);
  EXPECT_THAT([&] { strict["count"].integer(1, 99); },
              rejects_with(R"(a.json: count is "64": expected an integer from 1 to 99)"));
  EXPECT_THAT([&] { strict["on"].boolean(); }, rejects_with("a.json: on is 1: expected true or false"));
}

TEST(JsonView, ErrorsCarryThePath) {
  const JsonView body = JsonView::parse(R"({"messages": [{"role": 5}]})", "the body");
  const auto read_role = [&] { body["messages"].at(0)["role"].string(); };
  EXPECT_THAT(read_role, rejects_with("`messages[0].role` must be a string"));
  EXPECT_THAT(read_role, Throws<JsonError>(Property(&JsonError::path, "messages[0].role")));
  EXPECT_EQ(top_level_field("messages[0].role"), "messages");
}

TEST(JsonView, NullAndAllThatIsInsideItAreAbsent) {
  constexpr std::string_view kText = R"({"a": null})";
  const JsonView inner = JsonView::parse(kText, "the body")["a"]["b"].at(2);
  EXPECT_FALSE(inner);
  EXPECT_EQ(inner.string(), std::nullopt);
  EXPECT_TRUE(inner.keys().empty() && inner.items().empty());
  EXPECT_THAT([&] { inner.required(); }, rejects_with("`a.b[2]` is required"));
  EXPECT_THAT([&] { strict_view(kText)["a"].required_string(); }, rejects_with("a.json: a is missing"));
}

TEST(JsonView, AStrictViewSortsKeysAndFindsEachAtAnyDepth) {
  constexpr std::string_view kText = R"({"z": {"é": 0, "b": 1, "": 2, "B": 3, "ab": 4}, "a": 0})";
  EXPECT_THAT(JsonView::parse(kText, "the body").keys(), ElementsAre("z", "a"));
  const JsonView inner = strict_view(kText)["z"];
  EXPECT_THAT(inner.keys(), ElementsAre("", "B", "ab", "b", "é"));
  int expected = 0;
  for (const char* key : {"é", "b", "", "B", "ab"}) EXPECT_EQ(inner[key].integer(0), expected++);
  EXPECT_FALSE(inner["a"] || inner["ü"]);
}

}  // namespace
}  // namespace moesaic
