#pragma once

#include <cstddef>
#include <vector>

#include "program/buffer.h"
#include "program/ops.h"

namespace moesaic {

enum class GraphId : int {};

// Flat lists of ops over shared buffers: recorded once, and replayed for every step. Each buffer is written
// by at most one op of a list.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<std::vector<Op>> graphs;

  BufferId add(Buffer buffer);
  Buffer& operator[](BufferId id) { return buffers[static_cast<std::size_t>(id)]; }
  const Buffer& operator[](BufferId id) const { return buffers[static_cast<std::size_t>(id)]; }
  std::vector<Op>& operator[](GraphId id) { return graphs[static_cast<std::size_t>(id)]; }

  // Each once, in order of first use.
  std::vector<Weight> weights() const;
  std::size_t weight_bytes() const;
  std::size_t cache_bytes_per_kv_block() const;
};

}  // namespace moesaic
