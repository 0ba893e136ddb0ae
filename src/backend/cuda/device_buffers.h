#pragma once

#include <map>
#include <set>

#include "backend/cuda/kernels/device_rows.h"
#include "backend/cuda/runtime.h"
#include "program/walk.h"

namespace moesaic::cuda {

// A plan's buffers and row counts on the device, and the copies of them that the host uses.
class DeviceBuffers {
 public:
  explicit DeviceBuffers(const Plan& plan);

  DeviceRows on_device(BufferId buffer) const;
  // Of a shared buffer, in pinned memory.
  DeviceRows on_host(BufferId buffer) const;
  LiveRows live(const Rows& rows) const {
    return {device_counts() + static_cast<int>(rows.domain), rows.copies};
  }

  int* device_counts() const { return reinterpret_cast<int*>(device_counts_.get()); }
  int* host_counts() const { return reinterpret_cast<int*>(host_counts_.get()); }

  // Whether the host fills its copy, which the lists then fetch.
  bool is_input(BufferId buffer) const {
    return plan_[buffer].role == BufferRole::Shared && !written_.contains(buffer);
  }

 private:
  const Plan& plan_;
  std::set<BufferId> written_;
  DeviceBlock memory_;
  DeviceBlock device_counts_;
  PinnedBlock host_counts_;
  std::map<BufferId, PinnedBlock> host_copies_;
};

}  // namespace moesaic::cuda
