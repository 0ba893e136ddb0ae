#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "checkpoint/config.h"
#include "comm/network.h"
#include "engine/serving_loop.h"
#include "program/ranks.h"

namespace moesaic {

// A node's place among others.
struct NodeLinks {
  RankLayout layout;
  int node = 0;
  comm::Network* network = nullptr;  // if there are other nodes
  // Must lead to Node::wake(round) on every other node, and return at once.
  std::function<void(std::uint64_t round)> wake_others;
  // Called once, on a replica's thread, if a step fails. No replica of this node steps again.
  std::function<void(const std::string& reason)> failed;
};

// This process's replicas, loaded and stepping. Experts span all replicas, so one that is idle still takes
// part in the steps of the others.
class Node {
 public:
  // Loads the shards. Throws an Error that names the file, tensor or flag at fault.
  Node(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
       NodeLinks links);
  // Aborts the open requests. A network must have been ended first, which wakes the threads that wait for it.
  ~Node();

  int vocabulary_size() const;
  int max_model_len() const;  // what this node's memory allows; another's may differ
  // Counted from this node's first.
  ServingLoop& replica(int index);
  // May be called from any thread.
  void wake(std::uint64_t round);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace moesaic
