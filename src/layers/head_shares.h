#pragma once

#include "layers/decoder.h"

namespace moesaic {

// The attention heads that a rank computes.
struct HeadRanges {
  IndexRange queries;
  IndexRange kv;
  // With more ranks than heads, the spare ones repeat a head. That keeps every rank's program alike in kind.
  bool spare = false;
};

// Deals out whole groups of query heads while there are enough. Beyond that, several ranks keep the same keys
// and values, and split their group.
HeadRanges split_heads(int query_heads, int kv_heads, int ranks, int place);

// From the outputs of this rank's heads, each `head_width` wide, to those of all.
Value all_gather_heads(Decoder& d, Value share, int query_heads, int kv_heads, int head_width);

}  // namespace moesaic
