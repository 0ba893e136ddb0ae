#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "checkpoint/config.h"
#include "comm/network.h"
#include "engine/expert_load.h"
#include "engine/options.h"
#include "engine/replica.h"
#include "program/parallel_layout.h"

namespace moesaic {

// NodeLinks connects a node to the other nodes, and to the cluster layer above it.
struct NodeLinks {
  ParallelLayout layout;
  int node = 0;
  OutputSink output;                 // shared by the node's replicas, whose calls may overlap
  comm::Network* network = nullptr;  // The network is null if there are no other nodes.
  // `wake_others` must cause Node::wake(round) on every other node, and return at once. Round 0 starts no DP
  // synchronization: it only tells the others that this node is making progress in a long step.
  std::function<void(std::uint64_t round)> wake_others;
  // `failed` is called once, on a replica's thread, if a step fails. No replica of this node steps again.
  std::function<void(const std::string& reason)> failed;
  // `file_changed` is called in place of `failed`, on any thread, if a file whose weights are used in place
  // has changed.
  std::function<void(const std::string& reason)> file_changed;
  // `stalled` is called at most once, on the watchdog's thread, if a step makes no progress. It may come
  // after `failed`, and while the destructor waits for that step.
  std::function<void(const std::string& reason)> stalled;
};

// A Node loads and runs this process's replicas. Experts span all replicas, so an idle replica still takes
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
  // The keys are the replicas' data-parallel ranks.
  std::map<int, Replica*> replicas();

  // These may be called from any thread.
  ExpertCounts expert_load() const;
  bool healthy() const;  // false once a step has failed
  void wake(std::uint64_t round);
  // Makes the replicas abort their requests and stop, and returns at once. A step that then fails is no
  // fault.
  void request_stop();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace moesaic
