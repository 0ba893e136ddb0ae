#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "text/regular/string_set.h"
#include "text/schema/token_index.h"

namespace moesaic {

// Finds the plain tokens that may come next inside a string. For most strings that is a matter of length
// alone. A pattern takes a walk over the tokens' characters, and the last few long walks are remembered.
class PlainTokens {
 public:
  explicit PlainTokens(const TokenIndex& tokens) : tokens_(tokens) {}

  const TokenIndex& index() const { return tokens_; }
  // `position` can end, and `set` outlives this object.
  void allow(const StringSet& set, StringSet::Position position, TokenMask& mask);

 private:
  struct Walk {
    const StringSet* set;
    Automaton::State state;
    std::optional<std::int64_t> length;  // This is unset where the bounds on length are out of reach.
    TokenMask tokens;
  };

  std::optional<std::int64_t> free_characters(const StringSet& set, StringSet::Position position) const;

  const TokenIndex& tokens_;
  std::deque<Walk> walks_;
};

}  // namespace moesaic
