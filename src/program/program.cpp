#include "program/program.h"

#include <unordered_set>

namespace moesaic {

BufferId Program::add(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(buffers.size() - 1);
}

std::vector<Weight> Program::weights() const {
  std::unordered_set<Weight> seen;
  std::vector<Weight> distinct;
  for (const std::vector<Op>& list : lists) {
    for (const Op& op : list) {
      for (const Weight& weight : weights_of(op)) {
        if (seen.insert(weight).second) distinct.push_back(weight);
      }
    }
  }
  return distinct;
}

std::size_t Program::weight_bytes() const {
  std::size_t bytes = 0;
  for (const Weight& weight : weights()) bytes += weight->info().bytes();
  return bytes;
}

std::size_t Program::cache_bytes_per_page() const {
  std::size_t bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.role == BufferRole::Cache) bytes += buffer.stride();
  }
  return bytes;
}

}  // namespace moesaic
