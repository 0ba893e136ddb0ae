#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace moesaic {

// Returns nothing unless all of `text` is one number that fits.
template <typename Number>
std::optional<Number> parse_whole(std::string_view text) {
  Number number{};
  const auto [stop, fault] = std::from_chars(text.begin(), text.end(), number);
  return fault == std::errc{} && stop == text.end() ? std::optional(number) : std::nullopt;
}

// These are the spaces of JSON, which the three trim functions drop.
inline constexpr std::string_view kSpaces = " \t\r\n";

constexpr std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

constexpr std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

constexpr std::string_view trim(std::string_view text) { return trim_end(trim_start(text)); }

constexpr bool needs_json_escape(char byte) {
  return byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ';
}

// Appends one byte of a string as JSON spells it.
void append_json_escaped(char byte, std::string& out);

// Spells out the control characters that a terminal would obey, apart from those in `kept`.
std::string printable(std::string_view text, std::string_view kept = {});

}  // namespace moesaic
