#pragma once

#include <span>
#include <vector>

#include "core/machine.h"
#include "core/threads/placement.h"
#include "engine/options.h"
#include "program/parallel_layout.h"

namespace moesaic {

// Returns how many tensor-parallel ranks each of this node's replicas has. The bits do not depend on it, so
// unless --literal-ranks is given it is what suits the machine: one for each NUMA node, or ranks_on_gpus().
int ranks_per_replica(const EngineOptions& options, const Machine& machine = this_machine());
// Returns as many ranks as were asked for, or as there are GPUs for.
int ranks_on_gpus(const ParallelOptions& options, int gpus);

// A NodeLayout has a deployment's ranks, and says which node this process is.
struct NodeLayout {
  ParallelLayout ranks;
  int node = 0;
};

// Returns the layout of one replica that is alone on this machine.
NodeLayout single_replica_layout(EngineOptions options);
// Returns the layout that the options describe, if the other nodes are like this one.
NodeLayout assume_identical_nodes(EngineOptions options);

// An affinity says where a rank runs.
struct RankAffinity {
  int threads = 1;
  std::vector<int> hardware_threads;  // empty if it may run anywhere
  int gpu = 0;                        // counted among the visible ones; unused on the CPU
  std::vector<ThreadPlace> places;    // one for each thread, or none if they are not pinned
};

// Divides the machine's NUMA nodes and `threads` among its ranks. Each gets at least one thread.
std::vector<RankAffinity> assign_cores(int ranks, int threads, const Machine& machine = this_machine());
// Spreads the threads of all ranks that share some cores over those cores, as spread_threads() does.
void assign_places(std::span<RankAffinity> affinities, std::span<const Core> allowed_cores);
// Divides a rank's threads among the NUMA nodes that it may use, as assign_cores() would among as many ranks.
std::vector<RankAffinity> split_by_numa_node(const RankAffinity& rank,
                                             const Machine& machine = this_machine());
// Returns the cores that the calling thread may use now, since a program that embeds the library may narrow
// its mask at any time. Under a quota it returns none, because other programs then share the cores.
std::vector<Core> cores_for_pinning(const Machine& machine = this_machine());
// Returns false if VLLM_CPU_OMP_THREADS_BIND is "nobind".
bool pins_threads();
// Gives each rank a GPU of its own. If there are too few, neighbours share one.
void assign_gpus(std::span<RankAffinity> affinities, int gpus);

}  // namespace moesaic
