#pragma once

#include <cstddef>
#include <set>
#include <vector>

#include "program/program.h"

namespace moesaic {

// Row-wise ops that one thread can take a row through from first to last, while the row is in its cache.
struct RowChain {
  Rows rows;
  std::vector<Op> ops;
};

// Work whose parts do not depend on each other. Threads meet only between stages.
struct Stage {
  std::vector<RowChain> chains;
  std::vector<Op> ops;  // those that are not row-wise
};

// A program that is ready to bind: its ops are in stages, and its buffers have places.
struct Plan {
  std::vector<Buffer> buffers;
  RowCounts capacity;
  std::vector<std::vector<Stage>> graphs;
  std::vector<std::size_t> offsets;  // of each buffer, in one block of `bytes`
  std::size_t bytes = 0;

  // These two are for lists that have been cut into pieces.
  std::set<GraphId> sequels;    // replayed only after the list before them, with the host's inputs unchanged
  std::set<BufferId> received;  // written by no op, but by Executable::copy_in() or write_on_device()

  const Buffer& operator[](BufferId id) const { return buffers[static_cast<std::size_t>(id)]; }
  BufferView view(std::byte* block, BufferId id) const {
    return {block + offsets[static_cast<std::size_t>(id)], (*this)[id].stride()};
  }
};

Plan make_plan(Program program, const RowCounts& capacity);

// The steps of make_plan. The first puts each op in the earliest stage that its operands allow; the second
// lets scratch buffers share memory if no stage uses both.
std::vector<Stage> arrange_in_stages(const std::vector<Buffer>& buffers, std::vector<Op> ops);
void place_buffers(Plan& plan);

}  // namespace moesaic
