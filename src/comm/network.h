#pragma once

#include <cstddef>
#include <span>

namespace moesaic::comm {

// A Network moves bytes between the nodes that have replicas, numbered as in ParallelLayout.
class Network {
 public:
  virtual ~Network() = default;

  // Every node calls this, from one thread at a time. `sent` holds `sent_bytes[n]` bytes for each node n in
  // turn, and `received` gets `received_bytes[n]` from each. The callers have agreed on these counts, and a
  // node's own are 0. It waits for as long as the slowest node computes, and throws an Error if a link
  // breaks.
  virtual void all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                          std::span<const std::size_t> received_bytes) = 0;
};

}  // namespace moesaic::comm
