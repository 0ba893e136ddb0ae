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

// Editors on Windows put one before UTF-8.
constexpr std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

}  // namespace moesaic
