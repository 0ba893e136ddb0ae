#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "core/text.h"
#include "text/schema/matching/json_matcher.h"

// This file has what the parts of ValueMatcher share.
namespace moesaic {

// XmlMarkup is the text around the name and the value of one parameter.
struct XmlMarkup {
  // Returns false if `byte` finishes a marker. The text before it ends with `started`, a prefix of a marker.
  bool follow_markers(std::string_view& started, char byte) const {
    for (std::string_view before = std::exchange(started, {});; before.remove_prefix(1)) {
      for (const std::string_view marker : markers) {
        if (marker.size() <= before.size() || marker[before.size()] != byte || !marker.starts_with(before))
          continue;
        started = marker.substr(0, before.size() + 1);
        return started != marker;
      }
      if (before.empty()) return true;
    }
  }

  std::string_view before_name;
  std::string_view after_name = {};
  std::string_view after_string_name =
      {};  // If this is set, it takes the place of `after_name` for a string.
  std::string_view after_value = {};
  // A parser could take these markers for the end of a value, so no value may contain them.
  std::array<std::string_view, 4> markers;
  // Every plain token that could start a closing tag, or finish a marker or a name, has one of these bytes.
  std::string_view telling_bytes = "<=>";
  bool needs_line_breaks = true;
  bool nests = false;  // If true, arrays and objects are elements too, and tags are named for their keys.
};

// A number or a literal starts with one of these bytes.
inline constexpr std::string_view kScalarStarts = "ntf-0123456789";

inline bool can_start(const JsonMatcher& json, std::string_view first_bytes) {
  return std::ranges::any_of(first_bytes, [&](char byte) { return JsonMatcher(json).push(byte); });
}

inline bool push_all(JsonMatcher& json, std::string_view text) {
  return std::ranges::all_of(text, [&](char byte) { return json.push(byte); });
}

inline bool push_escaped(JsonMatcher& json, char byte) {
  if (!needs_json_escape(byte)) return json.push(byte);
  std::string escape;
  append_json_escaped(byte, escape);
  return push_all(json, escape);
}

}  // namespace moesaic
