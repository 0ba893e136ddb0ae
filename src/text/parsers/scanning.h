#pragma once

#include <cstddef>
#include <string_view>

#include "core/text.h"

namespace moesaic::scanning {

inline bool is_space(char c) { return kSpaces.find(c) != std::string_view::npos; }

// These remove the affix if it is there, and return whether it was.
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

struct FoundMarker {
  std::size_t start;        // The start is the text's size if no marker is there, whole or in part.
  std::string_view marker;  // The marker is empty in that case.
  bool is_whole = false;
};

// Returns the first of `markers` in `text`, or else the marker that the longest suffix of `text` may yet grow
// into. Empty markers do not count.
inline FoundMarker find_marker(std::string_view text, const auto& markers) {
  for (std::size_t start = 0; start < text.size(); ++start) {
    const std::string_view rest = text.substr(start);
    for (const std::string_view marker : markers) {
      if (marker.empty() || marker[0] != rest[0]) continue;
      if (rest.starts_with(marker)) return {start, marker, true};
      if (marker.starts_with(rest)) return {start, marker};
    }
  }
  return {text.size()};
}

enum class Match { No, Maybe, Yes };

// Returns whether `text` starts with `marker`. More text may settle a Maybe.
inline Match match_start(std::string_view text, std::string_view marker) {
  if (marker.empty()) return Match::No;
  return text.starts_with(marker) ? Match::Yes : marker.starts_with(text) ? Match::Maybe : Match::No;
}

// Returns whether a reply that begins with `text` opens its reasoning with `marker`, after a little white
// space. The parser and the constraint must agree on this.
inline Match opens_reasoning(std::string_view text, std::string_view marker) {
  constexpr std::size_t kMaxLeadingSpaces = 16;
  const std::string_view rest = trim_start(text);
  return text.size() - rest.size() > kMaxLeadingSpaces ? Match::No : match_start(rest, marker);
}

}  // namespace moesaic::scanning
