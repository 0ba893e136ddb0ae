#pragma once

#include <sched.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace moesaic {

// Holds the tightest limits that this process's control groups set, version 1 or 2.
struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<std::size_t> memory_bytes;
};

// `root` stands for "/", under which proc/self/cgroup and sys/fs/cgroup are read.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

// A NUMA node is a set of processors that share their nearest memory.
struct NumaNode {
  int cores = 1;
  std::vector<int> hardware_threads;  // as the system numbers them
};

struct Core {
  int cache_domain = 0;               // Cores with the same number share an L3 cache.
  int kind = 0;                       // A hybrid processor has fast and slow kinds.
  std::vector<int> hardware_threads;  // those in the affinity mask
};

// Describes what this process may use of the machine.
struct Machine {
  std::string processor;
  int cores = 1;             // physical cores in the affinity mask, within the CPU quota
  int hardware_threads = 1;  // in the affinity mask
  // This is the minimum of the machine's memory, the cgroup's limit, RLIMIT_DATA and RLIMIT_AS.
  std::size_t memory_bytes = 0;
  std::vector<NumaNode> numa_nodes;  // There is at least one.
  // These are all cores in the affinity mask, whatever the quota. Those that share a cache are neighbours.
  std::vector<Core> allowed_cores;
};

const Machine& this_machine();

// Returns the memory that all open requests share, and that the KV cache leaves free: an eighth of the
// machine's, but at least 256 MiB and at most 2 GiB.
std::size_t request_memory_bytes(std::size_t machine_bytes);
// Returns the default size of the store of responses, which the KV cache leaves free too.
constexpr std::size_t responses_store_bytes(std::size_t request_bytes) { return request_bytes / 4; }

// Pins the calling thread to some hardware threads while this object lives. The threads that it starts
// meanwhile stay there, and so does the memory that they first touch. With an empty list, or where the system
// refuses, it does nothing.
class ThreadBinding {
 public:
  explicit ThreadBinding(std::span<const int> hardware_threads);
  ~ThreadBinding();
  ThreadBinding(const ThreadBinding&) = delete;
  ThreadBinding& operator=(const ThreadBinding&) = delete;

 private:
  std::optional<cpu_set_t> before_;
};

}  // namespace moesaic
