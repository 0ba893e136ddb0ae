#include "flags/parser/flag_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/suggestion.h"
#include "core/text.h"
#include "flags/parser/flag.h"

namespace moesaic {
namespace {

std::optional<double> read_scaled(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const std::string_view digits = text.substr(0, text.size() - 1);
  if (const auto power = std::string_view("kmgt").find(text.back()); power != std::string_view::npos) {
    const auto number = parse_whole<double>(digits);
    return number ? std::optional(std::round(*number * std::pow(1000, power + 1))) : std::nullopt;
  }
  if (const auto power = std::string_view("KMGT").find(text.back()); power != std::string_view::npos) {
    const auto number = parse_whole<std::int64_t>(digits);
    return number ? std::optional(static_cast<double>(*number) * std::pow(1024, power + 1)) : std::nullopt;
  }
  return parse_whole<std::int64_t>(text);
}

}  // namespace

int parse_integer(std::string_view text, int min, int max) {
  const auto number = parse_whole<int>(text);
  if (!number || *number < min || *number > max) fail("'{}' is not an integer from {} to {}", text, min, max);
  return *number;
}

std::uint64_t parse_seed(std::string_view text) {
  const auto number = parse_whole<std::uint64_t>(text);
  if (!number) fail("'{}' is not an unsigned 64-bit integer", text);
  return *number;
}

double parse_number(std::string_view text, double min, double max) {
  const auto number = parse_whole<double>(text);
  if (!(number && *number >= min && *number <= max)) {
    fail("'{}' is not a number from {:g} to {:g}", text, min, max);
  }
  return *number;
}

std::int64_t parse_size(std::string_view text, std::int64_t max) {
  const auto size = read_scaled(text);
  if (!(size && *size >= 1)) {
    fail("'{}' is not a positive size, such as 4096, 25.6k (25600) or 32K (32768)", text);
  }
  if (*size >= static_cast<double>(max) + 1) fail("'{}' is over {}", text, max);
  return static_cast<std::int64_t>(*size);
}

std::optional<std::int64_t> read_size(std::string_view text) {
  const auto size = read_scaled(text);
  if (!(size && std::abs(*size) < 0x1p63)) return std::nullopt;
  return static_cast<std::int64_t>(*size);
}

int parse_choice(std::string_view text, std::string_view choices) {
  const std::vector<std::string> words = split(choices, '|');
  const auto found = std::ranges::find(words, text);
  if (found == words.end())
    fail("'{}' is not one of {}{}", text, fmt::join(words, ", "), did_you_mean(text, words));
  return static_cast<int>(found - words.begin());
}

std::optional<std::string> parse_optional(const std::string& text) {
  return text.empty() || text == "None" ? std::nullopt : std::optional(text);
}

std::string parse_json_object(const std::string& text) {
  if (!parse_json(text, "the value").is_object()) fail("expected a JSON object");
  return text;
}

std::string without_size_letters(std::string_view json) {
  std::string kept;
  bool quoted = false;
  bool escaped = false;
  char previous = ' ';
  for (const char c : json) {
    if (c == '"' && !escaped) quoted = !quoted;
    escaped = c == '\\' && !escaped;
    const bool ends_size = !quoted && previous >= '0' && previous <= '9' &&
                           std::string_view("kmgtKMGT").find(c) != std::string_view::npos;
    if (!ends_size) kept += c;
    previous = c;
  }
  return kept;
}

std::vector<std::string> parse_json_strings(std::string_view text) {
  const Json list = parse_json(text, "the value");
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) {
    fail(R"(expected a JSON list of strings, such as ["a", "b"])");
  }
  return list.get<std::vector<std::string>>();
}

}  // namespace moesaic
