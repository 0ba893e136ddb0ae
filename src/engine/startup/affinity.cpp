#include "engine/startup/affinity.h"

#include <sched.h>

#include <algorithm>
#include <cmath>

#include "core/environment.h"
#include "core/log.h"
#include "engine/startup/devices.h"

namespace moesaic {

int ranks_per_replica(const EngineOptions& options, const Machine& machine) {
  if (options.parallel.literal_ranks) return options.parallel.tensor_parallel_size;
  if (const Device& device = device_of(options); !device.is_host)
    return ranks_on_gpus(options.parallel, device.count());
  const int node_ranks =
      std::min(static_cast<int>(machine.numa_nodes.size()), options.threads.value_or(machine.cores));
  return std::max(1, node_ranks / std::max(1, options.parallel.local_replicas));
}

int ranks_on_gpus(const ParallelOptions& options, int gpus) {
  return std::clamp(gpus / std::max(1, options.local_replicas), 1, options.tensor_parallel_size);
}

NodeLayout single_replica_layout(EngineOptions options) {
  options.parallel.local_replicas = 1;
  return {ParallelLayout({{.ranks = ranks_per_replica(options)}}, options.parallel.expert_parallel)};
}

NodeLayout assume_identical_nodes(EngineOptions options) {
  ParallelOptions& parallel = options.parallel;
  parallel.local_replicas = std::max(1, parallel.local_replicas);
  // Nodes are cut so that one begins with this node's first replica.
  const int shift =
      (parallel.local_replicas - parallel.first_replica % parallel.local_replicas) % parallel.local_replicas;
  std::vector<ParallelLayout::ReplicaSpec> replicas;
  for (int replica = 0; replica < parallel.data_parallel_size; ++replica)
    replicas.push_back({(replica + shift) / parallel.local_replicas, ranks_per_replica(options)});
  const int node = replicas[parallel.first_replica].node;
  return {ParallelLayout(std::move(replicas), parallel.expert_parallel), node};
}

std::vector<RankAffinity> assign_cores(int ranks, int threads, const Machine& machine) {
  const auto nodes = static_cast<int>(machine.numa_nodes.size());
  std::vector<RankAffinity> affinities(ranks);
  std::vector<double> cores(ranks);
  double all_cores = 0;
  // Whichever are more, ranks or NUMA nodes, are divided among the others.
  for (int node = 0; node < nodes; ++node) {
    const NumaNode& numa = machine.numa_nodes[node];
    const IndexRange on_node =
        ranks >= nodes ? split_evenly(ranks, nodes, node) : IndexRange{node * ranks / nodes, 1};
    all_cores += numa.cores;
    for (int rank = on_node.first; rank < on_node.end(); ++rank) {
      cores[rank] += static_cast<double>(numa.cores) / on_node.count;
      std::vector<int>& own = affinities[rank].hardware_threads;
      if (nodes > 1 && ranks > 1)
        own.insert(own.end(), numa.hardware_threads.begin(), numa.hardware_threads.end());
    }
  }
  double cores_so_far = 0;
  int threads_so_far = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    cores_so_far += cores[rank];
    const auto due = static_cast<int>(std::lround(threads * cores_so_far / all_cores));
    threads_so_far += affinities[rank].threads = std::max(1, due - threads_so_far);
  }
  return affinities;
}

void assign_places(std::span<RankAffinity> affinities, std::span<const Core> allowed_cores) {
  // Ranks that share cores are neighbours, and have equal masks.
  for (auto first = affinities.begin(); first != affinities.end();) {
    const std::vector<int>& mask = first->hardware_threads;
    auto end = first;
    int threads = 0;
    for (; end != affinities.end() && end->hardware_threads == mask; ++end) threads += end->threads;
    std::vector<Core> cores(allowed_cores.begin(), allowed_cores.end());
    std::erase_if(cores, [&](const Core& core) {
      return !mask.empty() && std::ranges::count(mask, core.hardware_threads.front()) == 0;
    });
    const std::vector<ThreadPlace> places = spread_threads(threads, cores);
    for (auto place = places.begin(); place != places.end(); place += first++->threads)
      first->places.assign(place, place + first->threads);
    first = end;
  }
}

std::vector<RankAffinity> split_by_numa_node(const RankAffinity& rank, const Machine& machine) {
  Machine own = machine;
  std::erase_if(own.numa_nodes, [&](const NumaNode& node) {
    return !rank.hardware_threads.empty() &&
           std::ranges::find_first_of(node.hardware_threads, rank.hardware_threads) ==
               node.hardware_threads.end();
  });
  const int parts = std::min(static_cast<int>(own.numa_nodes.size()), rank.threads);
  if (parts <= 1) return {rank};
  std::vector<RankAffinity> nodes = assign_cores(parts, rank.threads, own);
  if (!rank.places.empty()) assign_places(nodes, cores_for_pinning(machine));
  return nodes;
}

std::vector<Core> cores_for_pinning(const Machine& machine) {
  cpu_set_t mask;
  if (machine.cores < std::ssize(machine.allowed_cores) || sched_getaffinity(0, sizeof mask, &mask) != 0)
    return {};
  std::vector<Core> cores = machine.allowed_cores;
  for (Core& core : cores)
    std::erase_if(core.hardware_threads, [&](int thread) { return !CPU_ISSET(thread, &mask); });
  std::erase_if(cores, [](const Core& core) { return core.hardware_threads.empty(); });
  return cores;
}

bool pins_threads() {
  constexpr const char* kVariable = "VLLM_CPU_OMP_THREADS_BIND";
  const std::string binding = environment::value({kVariable}).value_or("auto");
  if (binding != "auto" && binding != "nobind")
    log::warning("{}={} counts as auto: choose cores with taskset or numactl", kVariable, binding);
  return binding != "nobind";
}

void assign_gpus(std::span<RankAffinity> affinities, int gpus) {
  const auto ranks = static_cast<int>(affinities.size());
  for (int rank = 0; rank < ranks; ++rank) affinities[rank].gpu = rank * std::min(gpus, ranks) / ranks;
}

}  // namespace moesaic
