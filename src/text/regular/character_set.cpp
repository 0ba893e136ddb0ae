#include "text/regular/character_set.h"

#include <oniguruma.h>

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

using CasePairs = std::vector<std::pair<char32_t, char32_t>>;

// Returns all ordered pairs of characters with the same simple case folding.
const CasePairs& case_pairs() {
  static const CasePairs pairs = [] {
    CasePairs result;
    const auto add = [](OnigCodePoint from, OnigCodePoint* to, int length, void* list) {
      if (length == 1) static_cast<CasePairs*>(list)->emplace_back(from, *to);
      return 0;
    };
    ONIGENC_APPLY_ALL_CASE_FOLD(ONIG_ENCODING_UTF8, ONIGENC_CASE_FOLD_MIN, add, &result);
    std::ranges::sort(result);
    return result;
  }();
  return pairs;
}

}  // namespace

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const Range& range : ranges) {
    if (!ranges_.empty() && range.first <= ranges_.back().last + 1) {
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    } else {
      ranges_.push_back(range);
    }
  }
  *this = *this & all();
}

const CharacterSet& CharacterSet::all() {
  static const CharacterSet set = [] {
    CharacterSet result;
    result.ranges_ = {{0, 0xD7FF}, {0xE000, kLast}};
    return result;
  }();
  return set;
}

std::optional<CharacterSet> CharacterSet::of_property(std::string_view name) {
  std::vector<OnigUChar> bytes(name.begin(), name.end());
  if (bytes.empty()) return std::nullopt;
  const int type =
      ONIGENC_PROPERTY_NAME_TO_CTYPE(ONIG_ENCODING_UTF8, bytes.data(), bytes.data() + bytes.size());
  OnigCodePoint unused = 0;
  const OnigCodePoint* table = nullptr;  // the number of ranges, and then the two ends of each
  if (type < 0 || ONIGENC_GET_CTYPE_CODE_RANGE(ONIG_ENCODING_UTF8, type, &unused, &table) != 0)
    return std::nullopt;
  std::vector<Range> ranges;
  for (std::size_t i = 0; i < table[0]; ++i) ranges.push_back({table[2 * i + 1], table[2 * i + 2]});
  return CharacterSet(std::move(ranges));
}

CharacterSet CharacterSet::operator&(const CharacterSet& other) const {
  CharacterSet result;
  for (auto left = ranges_.begin(), right = other.ranges_.begin();
       left != ranges_.end() && right != other.ranges_.end(); ++(left->last < right->last ? left : right)) {
    const Range common{std::max(left->first, right->first), std::min(left->last, right->last)};
    if (common.first <= common.last) result.ranges_.push_back(common);
  }
  return result;
}

CharacterSet CharacterSet::operator-(const CharacterSet& other) const {
  CharacterSet result;
  result.ranges_.reserve(ranges_.size() + 1);
  auto hole = other.ranges_.begin();
  for (Range rest : ranges_) {
    while (hole != other.ranges_.end() && hole->last < rest.first) ++hole;
    for (auto cut = hole; cut != other.ranges_.end() && cut->first <= rest.last; ++cut) {
      if (cut->first > rest.first) result.ranges_.push_back({rest.first, cut->first - 1});
      rest.first = cut->last + 1;
    }
    if (rest.first <= rest.last) result.ranges_.push_back(rest);
  }
  return result;
}

CharacterSet CharacterSet::in_any_case() const {
  const CasePairs& pairs = case_pairs();
  std::vector<Range> result = ranges_;
  for (const Range& range : ranges_) {
    for (auto pair = std::ranges::lower_bound(pairs, range.first, {}, &CasePairs::value_type::first);
         pair != pairs.end() && pair->first <= range.last; ++pair) {
      if (pair->second < range.first || pair->second > range.last)
        result.push_back({pair->second, pair->second});
    }
  }
  return CharacterSet(std::move(result));
}

bool CharacterSet::contains(char32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &Range::last);
  return range != ranges_.end() && range->first <= character;
}

}  // namespace moesaic
