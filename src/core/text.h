#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace moesaic {

// Nothing unless all of `text` is one number that fits.
template <typename Number>
std::optional<Number> parse_whole(std::string_view text) {
  Number number{};
  const auto [stop, fault] = std::from_chars(text.begin(), text.end(), number);
  return fault == std::errc{} && stop == text.end() ? std::optional(number) : std::nullopt;
}

// Drops spaces, tabs and line breaks from both ends.
constexpr std::string_view without_outer_spaces(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpaces);
  return first == text.npos ? "" : text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

}  // namespace moesaic
