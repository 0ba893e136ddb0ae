#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace moesaic::scanning {

inline constexpr std::string_view kSpaces = " \t\r\n";

inline std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

inline std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

inline std::string_view trim(std::string_view text) { return trim_end(trim_start(text)); }

// These remove the affix if it is there, and say whether it was.
inline bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

inline bool take_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

// The length of the longest ending of `text` that may yet grow into `marker`.
inline std::size_t unfinished_marker(std::string_view text, std::string_view marker) {
  std::size_t length = marker.empty() ? 0 : std::min(text.size(), marker.size() - 1);
  while (!text.ends_with(marker.substr(0, length))) --length;
  return length;
}

}  // namespace moesaic::scanning
