#include "program/program.h"

#include "program/walk.h"

namespace moesaic {

BufferId Program::add(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(buffers.size() - 1);
}

std::vector<Weight> Program::weights() const {
  DistinctWeights distinct;
  for (const std::vector<Op>& graph : graphs) {
    for (const Op& op : graph) distinct.add(op);
  }
  return distinct.in_order();
}

std::size_t Program::weight_bytes() const {
  std::size_t bytes = 0;
  for (const Weight& weight : weights()) bytes += weight->info().bytes();
  return bytes;
}

std::size_t Program::cache_bytes_per_kv_block() const {
  std::size_t bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.role == BufferRole::Cache) bytes += buffer.stride();
  }
  return bytes;
}

}  // namespace moesaic
