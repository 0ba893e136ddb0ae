#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "program/program.h"

namespace moesaic {

// A memory plan says where a program's buffers lie in one block of memory.
struct MemoryPlan {
  std::vector<Buffer> buffers;
  RowCounts capacity;
  std::vector<std::size_t> offsets, strides;  // in bytes, for each buffer
  std::size_t bytes = 0;

  const Buffer& operator[](BufferId id) const { return buffers[static_cast<std::size_t>(id)]; }
  std::size_t bytes_of(BufferId id) const {
    return (*this)[id].rows.count(capacity) * strides[static_cast<std::size_t>(id)];
  }
  BufferView view(std::byte* block, BufferId id) const {
    return {block + offsets[static_cast<std::size_t>(id)], strides[static_cast<std::size_t>(id)]};
  }
};

// A StrideRule returns a back end's choice of the bytes from one row to the next, which is at least
// Buffer::stride().
using StrideRule = std::size_t (*)(const Buffer& buffer);
inline std::size_t unpadded_stride(const Buffer& buffer) { return buffer.stride(); }

// A TimedOp says when an op runs within its graph. Ops with the same `time` may run concurrently, except that
// those with the same `chain` too take each row in turn, in the order in which they are listed.
struct TimedOp {
  static constexpr int kNoChain = -1;

  Op* op;
  std::size_t time;
  int chain = kNoChain;
};

// A timeline lists a graph's ops in order of time.
using Timeline = std::vector<TimedOp>;

// Lets scratch buffers share memory if their live ranges are apart, and lets ops work in place where they
// can. There is one timeline for each graph. Throws an Error if a scratch buffer is read outside its graph.
MemoryPlan plan_memory(std::vector<Buffer> buffers, const RowCounts& capacity,
                       std::span<const Timeline> timelines, StrideRule stride_of);
// Does the same for a back end that runs the ops one after another, in their recorded order.
MemoryPlan plan_memory(Program& program, const RowCounts& capacity, StrideRule stride_of);

}  // namespace moesaic
