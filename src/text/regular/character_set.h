#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace moesaic {

// A CharacterSet is a set of Unicode's scalar values, which are the code points other than surrogates.
class CharacterSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;  // inclusive

    auto operator<=>(const Range&) const = default;
  };

  static constexpr char32_t kLast = 0x10FFFF;

  CharacterSet() = default;
  // The ranges may overlap, and come in any order.
  explicit CharacterSet(std::vector<Range> ranges);
  static const CharacterSet& all();
  // `name` is a general category, a script or a binary property, such as Lu, Greek or Emoji.
  static std::optional<CharacterSet> of_property(std::string_view name);

  CharacterSet operator~() const { return all() - *this; }
  CharacterSet operator&(const CharacterSet& other) const;
  CharacterSet operator-(const CharacterSet& other) const;
  auto operator<=>(const CharacterSet&) const = default;
  // Returns the set with the characters added that differ from a member only in case.
  CharacterSet in_any_case() const;

  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t character) const;
  // The ranges are in order, and do not touch.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace moesaic
