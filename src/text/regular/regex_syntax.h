#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/regular/character_set.h"

namespace moesaic {

// A RegexTree is a parsed pattern. Groups leave no trace, and anchors and word boundaries are written as
// lookaround.
struct RegexTree {
  using NodeId = std::int32_t;
  static constexpr std::int32_t kNoLimit = INT32_MAX;

  enum class Kind : std::uint8_t { Empty, Character, Sequence, Choice, Repeat, Lookahead, Lookbehind };

  struct Node {
    Kind kind;
    // A Sequence has two children: its head, and the rest. A Repeat and a Lookahead have one.
    std::vector<NodeId> children;
    std::int32_t set = 0;  // an index in `sets` for a Character, and in `sets_behind` for a Lookbehind
    bool negated = false;  // Only a lookaround can be negated.
    std::int32_t min = 0;
    std::int32_t max = 0;
  };

  std::vector<Node> nodes;
  std::vector<CharacterSet> sets;
  std::vector<std::int32_t> sets_behind;  // indices in `sets`
  NodeId root = 0;
};

// Throws an Error that names what is malformed or unsupported.
RegexTree parse_regex(std::string_view pattern);

}  // namespace moesaic
