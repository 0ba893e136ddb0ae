#pragma once

#include <string>

#include "cli/flag.h"

namespace moesaic {

// The deployment that a launch line describes, and this node's part in it.
struct ParallelOptions {
  int tensor_parallel_size = 1;
  bool expert_parallel = false;
  int data_parallel_size = 1;
  // This node's data-parallel ranks.
  int first_rank = 0;
  int local_ranks = 1;
  bool headless = false;  // it opens no HTTP port
  // Where rank 0 is met.
  std::string address = "127.0.0.1";
  int rpc_port = 29550;

  // Throws an Error if the heads cannot be dealt out evenly.
  void check_query_heads(int heads) const;
  // Says in one line what becomes of a deployment of several ranks.
  void report() const;
};

FlagGroup parallel_flags(ParallelOptions& options);

}  // namespace moesaic
