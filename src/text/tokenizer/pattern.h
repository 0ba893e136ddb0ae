#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/json_view.h"

struct re_pattern_buffer;

namespace moesaic {

// This is what `\w` means to the tokenizers library outside Oniguruma, written for the inside of a character
// class.
inline constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

// A Pattern is a regex or a literal to search valid UTF-8 for. Copies are cheap, and threads may share one.
class Pattern {
 public:
  // Errors open with `origin`.
  static Pattern regex(std::string_view source, std::string origin);
  static Pattern literal(std::string_view text, std::string origin);
  // Reads {"Regex": ...} or {"String": ...}.
  static Pattern read(const JsonView& setting);

  // Visits every match and every segment between matches, in order. Only a match can be empty.
  void partition(std::string_view text,
                 const std::function<void(std::string_view, bool is_match)>& visit) const;
  std::string replace(std::string_view text, std::string_view replacement) const;
  bool occurs_in(std::string_view text) const;

 private:
  Pattern(std::string_view source, bool is_literal, std::string origin);

  std::shared_ptr<re_pattern_buffer> compiled_;
  std::string origin_;
};

}  // namespace moesaic
