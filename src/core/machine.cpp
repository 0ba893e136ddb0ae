#include "core/machine.h"

#include <hwloc.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <memory>

#include "core/error.h"

namespace moesaic {
namespace {

namespace fs = std::filesystem;

template <typename T>
void tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

// An unlimited setting reads "max" or -1.
void read_group(const fs::path& group, CgroupLimits& limits) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) tighten(limits.cpus, quota / period);

  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    std::size_t bytes = 0;
    if (std::ifstream(group / file) >> bytes) tighten(limits.memory_bytes, bytes);
  }
}

Machine inspect() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) fail("cannot read the processor topology");
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_flags(topology,
                           HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING);
  if (hwloc_topology_load(topology) != 0) fail("cannot read the processor topology");

  Machine machine;
  machine.hardware_threads = std::max(1, hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU));
  const int cores = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE);
  machine.cores = cores > 0 ? cores : machine.hardware_threads;
  machine.memory_bytes = hwloc_get_root_obj(topology)->total_memory;
  hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
  const char* model = package != nullptr ? hwloc_obj_get_info_by_name(package, "CPUModel") : nullptr;
  machine.processor = model != nullptr ? model : "unknown processor";

  const CgroupLimits limits = read_cgroup_limits();
  if (limits.cpus) machine.cores = std::clamp(static_cast<int>(std::lround(*limits.cpus)), 1, machine.cores);
  if (limits.memory_bytes) machine.memory_bytes = std::min(machine.memory_bytes, *limits.memory_bytes);
  return machine;
}

}  // namespace

CgroupLimits read_cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "id:controllers:path". Version 2 has no controllers there, and is mounted one level higher.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    fs::path group = root / "sys/fs/cgroup" / controllers;
    read_group(group, limits);
    for (const fs::path& part : fs::path(path).relative_path()) read_group(group /= part, limits);
  }
  return limits;
}

const Machine& this_machine() {
  static const Machine machine = inspect();
  return machine;
}

}  // namespace moesaic
