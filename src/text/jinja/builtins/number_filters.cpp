#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"

namespace moesaic::jinja {
namespace {

std::optional<double> to_float(const Value& value) {
  value.require_defined();
  if (!value.is_string()) return value.is_number() ? std::optional(value.number()) : std::nullopt;
  spend_steps(value.text().size());
  return parse_float(value.text());
}

Value float_filter(const Value& value, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0.0}});
  const std::optional<double> number = to_float(value);
  return number ? Value(*number) : fallback;
}

Value int_filter(const Value& value, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({{"default", 0}, {"base", 10}});
  if (value.is_integer()) return value.integer();
  const std::optional<double> number = to_float(value);
  if (value.is_string()) {
    if (const std::optional<Integer> integer = parse_integer(value.text(), base.index())) return *integer;
  }
  return number && std::isfinite(*number) ? truncate_to_integer(*number) : fallback;
}

Value abs_filter(const Value& value) {
  if (!value.is_integer()) return std::fabs(value.number());
  return value.integer() < 0 ? negate(value) : Value(value.integer());
}

// Halves go to the even neighbour, judged on the float's exact value: 2.675 becomes 2.67.
Value round_to_nearest(const Value& value, std::int64_t digits) {
  constexpr std::int64_t kBeyondAnyFloat = 330;
  const double number = value.number();
  if (digits >= 0) {
    if (value.is_integer()) return value.integer();
    return *parse_float(fmt::format("{:.{}f}", number, std::min(digits, kBeyondAnyFloat)));
  }
  const double unit = std::pow(10.0, -digits);
  const double rounded = std::isinf(unit) ? 0 : std::nearbyint(number / unit) * unit;
  return value.is_integer() ? truncate_to_integer(rounded) : Value(rounded);
}

Value round_filter(const Value& value, const Arguments& arguments) {
  const auto [digits, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  if (method.text() == "common") return round_to_nearest(value, digits.index());
  if (method.text() != "ceil" && method.text() != "floor") fail("method must be common, ceil or floor");
  const Value scale = power(10, digits);
  const double scaled = value.number() * scale.number();
  return divide(truncate_to_integer(method.text() == "ceil" ? std::ceil(scaled) : std::floor(scaled)), scale);
}

Value filesizeformat(const Value& value, const Arguments& arguments) {
  const bool binary = arguments.bind({{"binary", false}})[0].truthy();
  const std::optional<double> bytes = to_float(value);
  if (!bytes) fail("filesizeformat() expects a number");
  const double base = binary ? 1024 : 1000;
  if (*bytes == 1) return "1 Byte";
  if (*bytes < base) return fmt::format("{} Bytes", truncate_to_integer(*bytes).integer());
  const std::string_view prefixes = binary ? "KMGTPEZY" : "kMGTPEZY";
  std::size_t i = 0;
  while (i + 1 < prefixes.size() && *bytes >= std::pow(base, i + 2)) ++i;
  return fmt::format("{:.1f} {}{}B", *bytes / std::pow(base, i + 1), prefixes[i], binary ? "i" : "");
}

constexpr Builtin kNumberFilters[] = {
    {"abs", abs_filter},     {"filesizeformat", filesizeformat}, {"float", float_filter}, {"int", int_filter},
    {"round", round_filter},
};

}  // namespace

std::span<const Builtin> number_filters() { return kNumberFilters; }

}  // namespace moesaic::jinja
