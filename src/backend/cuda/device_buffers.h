#pragma once

#include <map>
#include <set>

#include "backend/cuda/kernels/device_rows.h"
#include "backend/cuda/runtime.h"
#include "core/memory/allocation.h"
#include "program/passes/stages.h"

namespace moesaic::cuda {

// Plans a program's stages and its memory on the device. The sampler reads little of its edits and masks, and
// so reads them in the host's memory: they take none here.
Plan plan_on_device(Program program, const RowCounts& capacity);

// This class holds a program's buffers and row counts on the device, and the host's copies of the shared
// ones.
class DeviceBuffers {
 public:
  DeviceBuffers(const Program& program, const MemoryPlan& plan);

  DeviceRows on_device(BufferId buffer) const;
  // The copy is pinned only for the operands of a sampler.
  DeviceRows on_host(BufferId buffer) const { return host_rows_.at(buffer); }
  LiveRows live(const Rows& rows) const {
    return {device_counts() + static_cast<int>(rows.domain), rows.copies};
  }

  // The counts lie as in a RowCounts.
  int* device_counts() const { return reinterpret_cast<int*>(device_counts_.get()); }

  // Returns whether the host fills its copy, which launches then send.
  bool is_input(BufferId buffer) const {
    return plan_[buffer].role == BufferRole::Shared && !written_.contains(buffer);
  }

 private:
  const MemoryPlan& plan_;
  std::set<BufferId> written_;
  DeviceBlock memory_;
  DeviceBlock device_counts_;
  std::vector<PinnedBlock> pinned_;
  Arena pageable_;
  std::map<BufferId, DeviceRows> host_rows_;
};

}  // namespace moesaic::cuda
