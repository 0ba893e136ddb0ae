#pragma once

#include <optional>
#include <string>

namespace moesaic {

// The deployment that a launch line describes, and this node's part in it. A replica is a data-parallel rank:
// a scheduler, a cache, and a copy of attention that its tensor-parallel ranks share.
struct ParallelOptions {
  int tensor_parallel_size = 1;
  bool literal_ranks = false;  // otherwise a replica on CPUs has one rank for each of its NUMA nodes
  bool expert_parallel = false;
  int data_parallel_size = 1;
  // This node's replicas.
  int first_replica = 0;
  int local_replicas = 1;
  bool headless = false;  // it opens no HTTP port
  // Where the head is met.
  std::string address = "127.0.0.1";
  int rpc_port = 29550;
  std::optional<std::string> secret;  // that every node must have; by default, the head puts one in a file
  bool encrypt = true;                // the activations that cross between nodes
  int ready_timeout_seconds = 600;    // for a node that has not come, or whose loading makes no progress
  int silence_timeout_seconds = 30;   // after which a node counts as lost

  bool is_head() const { return !headless && first_replica == 0; }
  bool has_other_nodes() const { return headless || local_replicas < data_parallel_size; }
  // Whether this node and another both have replicas.
  bool shares_the_model() const { return local_replicas > 0 && local_replicas < data_parallel_size; }
};

}  // namespace moesaic
