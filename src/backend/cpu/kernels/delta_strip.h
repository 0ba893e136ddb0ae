#pragma once

#include <cstddef>

// This header has the delta rule kernel's arguments and the CPU's layout of its state, as plain data.
namespace moesaic::cpu {

// The columns of a state do not affect each other. A head's state is therefore cut into strips of columns,
// which lie one after another, and a strip stays in the first-level cache from one token to the next. Keys
// and values are padded with zeros to a multiple of kNarrowStrip, which is all that a head's last strip may
// have.
inline constexpr int kNarrowStrip = 16;
constexpr int delta_strip_columns(int lanes) { return 2 * lanes > kNarrowStrip ? 2 * lanes : kNarrowStrip; }

// A delta strip is one strip of a state, and the tokens that update it.
struct DeltaStrip {
  const float* from;   // [key channel][column]
  float* to;           // gets the state after the last token, and may be `from`
  const float* ahead;  // as many floats to prefetch
  int key_dim;
  int columns;
  int tokens;  // at least 1
  // The rest is the first token's, and the next token's is `token_stride` floats on.
  const float* query;  // normalized, like the key
  const float* key;
  const float* gates;  // the factor by which the state decays, and then beta
  // In KDA, each key channel's factor takes the place of the first gate, and the key times those factors
  // follows them. Otherwise this is null.
  const float* decays;
  float* values;  // the outputs replace them
  std::size_t token_stride;
};

}  // namespace moesaic::cpu
