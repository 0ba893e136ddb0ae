#include "text/jinja/rendering.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "text/jinja/template.h"

namespace moesaic::jinja::test {

std::string render(std::string_view source, const Limits& limits) {
  static const Json variables = parse_json(R"({
    "s": "héllo😀", "xs": [3, 1, 2], "d": {"b": 1, "a": 2}, "big": 18446744073709551615, "f": 1e-7,
    "users": [{"name": "c", "age": 3}, {"name": "b", "age": 1}, {"name": "a", "age": 3}]})",
                                           "variables");
  const std::tm now{.tm_min = 30, .tm_hour = 9, .tm_mday = 15, .tm_year = 126, .tm_wday = 4, .tm_yday = 14};
  return Template(source).render(variables, now, limits);
}

std::string error_of(std::string_view source, const Limits& limits) {
  try {
    render(source, limits);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

void expect_output(std::initializer_list<Case> cases) {
  for (const auto& [source, expected] : cases) {
    EXPECT_NO_THROW(EXPECT_EQ(render(source), expected) << source) << source;
  }
}

void expect_errors(std::initializer_list<Case> cases) {
  for (const auto& [source, expected] : cases) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, std::string(expected), error_of(source)) << source;
  }
}

}  // namespace moesaic::jinja::test
