#pragma once

#include <map>
#include <set>

#include "backend/cuda/kernels/device_rows.h"
#include "backend/cuda/runtime.h"
#include "program/passes/stages.h"

namespace moesaic::cuda {

// A program's buffers and row counts on the device, and the pinned copies of them that the host uses.
class DeviceBuffers {
 public:
  DeviceBuffers(const Program& program, const MemoryPlan& plan);

  DeviceRows on_device(BufferId buffer) const;
  // Only a shared buffer has this pinned copy.
  DeviceRows on_host(BufferId buffer) const;
  LiveRows live(const Rows& rows) const {
    return {device_counts() + static_cast<int>(rows.domain), rows.copies};
  }

  int* device_counts() const { return reinterpret_cast<int*>(device_counts_.get()); }
  // Each graph has its own, so that the host can launch one while the device has yet to start another.
  RowCounts* host_counts(GraphId graph) const {
    return reinterpret_cast<RowCounts*>(host_counts_.get()) + static_cast<int>(graph);
  }

  // Whether the host fills the buffer's pinned copy, which the graphs then fetch.
  bool is_input(BufferId buffer) const {
    return plan_[buffer].role == BufferRole::Shared && !written_.contains(buffer);
  }

 private:
  const MemoryPlan& plan_;
  std::set<BufferId> written_;
  DeviceBlock memory_;
  DeviceBlock device_counts_;
  PinnedBlock host_counts_;
  std::map<BufferId, PinnedBlock> host_copies_;
};

}  // namespace moesaic::cuda
