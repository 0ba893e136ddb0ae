#pragma once

#include "text/regular/string_set.h"
#include "text/schema/matching/token_index.h"

namespace moesaic {

// Adds the plain tokens that may follow a position which can end. For most strings that is a matter of length
// alone, and a pattern takes a walk over the tokens' characters.
void allow_plain_tokens(const TokenIndex& tokens, const StringSet& set, StringSet::Position position,
                        TokenMask& mask);

}  // namespace moesaic
