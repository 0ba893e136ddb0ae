#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

namespace moesaic {

// The tightest limits that this process's control groups set, version 1 or 2.
struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<std::size_t> memory_bytes;
};

// `root` stands for "/", under which proc/self/cgroup and sys/fs/cgroup are read.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

// What this process may use of the machine.
struct Machine {
  std::string processor;
  int cores = 1;             // physical cores in the affinity mask, within the CPU quota
  int hardware_threads = 1;  // in the affinity mask
  std::size_t memory_bytes = 0;
};

const Machine& this_machine();

}  // namespace moesaic
