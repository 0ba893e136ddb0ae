#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/regular/automaton.h"

namespace moesaic {

// A StringSet holds the strings of a language whose length, in characters, lies between two bounds. The
// length is counted beside the automaton, as their product would have states for every length.
class StringSet {
 public:
  static constexpr std::int64_t kUnbounded = INT64_MAX / 2;

  // A Position is where a string's first characters lead.
  struct Position {
    Automaton::State state;
    std::int64_t length;
  };

  StringSet(std::shared_ptr<const Automaton> language, std::int64_t min_length, std::int64_t max_length);

  const Automaton& language() const { return *language_; }
  std::int64_t min_length() const { return min_length_; }
  std::int64_t max_length() const { return max_length_; }
  std::size_t bytes() const;  // The count excludes the automaton.
  bool empty() const { return !can_end(start()); }
  bool contains(std::string_view text) const;

  Position start() const { return {language_->start(), 0}; }
  // Returns whether some string of the set goes through this position. The state may be kDead. The answer is
  // exact, and takes constant time.
  bool can_end(Position position) const;
  // The methods below take a position that can end.
  bool is_end(Position position) const {
    return position.length >= min_length_ && language_->accepts(position.state);
  }
  // Returns whether some character from `first` to `last` leads to a position that can end.
  bool takes_any_of(Position position, char32_t first, char32_t last) const;
  // Returns whether more than `count` strings of the set go through this position. It is exact, and quick
  // unless the answer is close.
  bool has_more_than(Position position, std::int64_t count) const;
  // If this returns true, the same texts of up to `characters` can continue from both positions, and end
  // after both. False proves nothing.
  bool look_alike(Position left, Position right, std::int64_t characters) const;
  // Lists the set, if it has at most `max` strings.
  std::optional<std::vector<std::string>> list(std::size_t max) const;

 private:
  class Predecessors;

  // A Reach bounds the lengths of the texts that lead from a state to an accepting state.
  struct Reach {
    std::int32_t shortest;
    std::int32_t longest;
  };
  static constexpr std::int32_t kEndless = INT32_MAX;

  void find_shortest(const Predecessors& predecessors);
  void find_longest(const Predecessors& predecessors);
  void tabulate_rows(const Predecessors& predecessors);

  std::shared_ptr<const Automaton> language_;
  std::int64_t min_length_;
  std::int64_t max_length_;
  std::vector<Reach> reaches_;
  // Row i has the states that can end when the text is i characters short of min_length_. Each row follows
  // from the one before, so the rows come to repeat: the last is followed by row first_repeated_row_. There
  // are no rows if the bounds are too far apart for the lengths of the language to skip them.
  std::vector<std::vector<bool>> rows_;
  std::int64_t first_repeated_row_ = 0;
};

inline bool StringSet::can_end(Position position) const {
  if (position.state == Automaton::kDead) return false;
  const Reach reach = reaches_[position.state];
  std::int64_t lacking = min_length_ - position.length;
  if (lacking <= reach.shortest) return reach.shortest <= max_length_ - position.length;
  if (rows_.empty()) return reach.longest == kEndless || reach.longest >= lacking;
  if (lacking >= std::ssize(rows_))
    lacking =
        first_repeated_row_ + (lacking - first_repeated_row_) % (std::ssize(rows_) - first_repeated_row_);
  return rows_[lacking][position.state];
}

}  // namespace moesaic
