#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "text/regular/numbering.h"
#include "text/regular/regex_syntax.h"

namespace moesaic {

// A term is a condition on the rest of a text, and says what a match in progress still needs. Terms are kept
// in a normal form, in which a pattern has finitely many derivatives, and equal ones have the same number.
class RegexTerms {
 public:
  using Id = std::int32_t;
  static constexpr Id kFalse = 0;
  static constexpr Id kTrue = 1;

  enum class Kind : std::uint8_t {
    Any,    // One of the parts holds. None of them is an Any.
    All,    // Each of the parts holds. None of them is an Any or an All.
    Then,   // The node matches from `min` to `max` times, and then `next` holds.
    Holds,  // `next` holds. A lookahead is wrapped in this, so that its choices do not multiply the others.
    Fails,  // `next` does not hold.
  };

  struct Term {
    Kind kind;
    RegexTree::NodeId node = 0;
    Id next = kFalse;
    std::int32_t min = 0;
    std::int32_t max = 0;
    std::vector<Id> parts;  // sorted

    bool operator==(const Term&) const = default;
    friend std::size_t hash_value(const Term& term);
  };

  explicit RegexTerms(const RegexTree& tree);

  const Term& operator[](Id id) const { return terms_[id]; }

  Id any_of(std::vector<Id> options);
  Id either(Id left, Id right);
  Id both(Id left, Id right);
  Id then(RegexTree::NodeId node, Id next);
  Id repeat_then(RegexTree::NodeId node, std::int32_t min, std::int32_t max, Id next);
  Id lookahead(Id condition, bool negated);

  // Counts work on the pattern against the limit, and reports it.
  void spend(std::size_t steps);

 private:
  Id number_of(Term term);
  Id combination(Kind kind, std::vector<Id> parts);
  void append_parts(Kind kind, Id id, std::vector<Id>& parts) const;
  void merge_counts(std::vector<Id>& threads);
  void merge_heads(std::vector<Id>& threads);

  const RegexTree& tree_;
  Numbering<Term> terms_;
  std::int64_t steps_ = 0;
};

}  // namespace moesaic
