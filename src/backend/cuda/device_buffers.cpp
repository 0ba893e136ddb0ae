#include "backend/cuda/device_buffers.h"

namespace moesaic::cuda {

DeviceBuffers::DeviceBuffers(const Program& program, const MemoryPlan& plan)
    : plan_(plan),
      memory_(allocate_on_device(plan.bytes)),
      device_counts_(allocate_on_device(sizeof(RowCounts))),
      host_counts_(allocate_pinned(program.graphs.size() * sizeof(RowCounts))) {
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      for (const auto& [buffer, access] : operands_of(op)) {
        if (access == Access::Write) written_.insert(buffer);
      }
    }
  }
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    const auto id = static_cast<BufferId>(index);
    if (plan[id].role != BufferRole::Shared) continue;
    check(cudaMemset(memory_.get() + plan.offsets[index], 0, plan.bytes_of(id)), "clearing buffers");
    // Pinning may wait for every GPU, so it must not happen once another rank's may be waiting for this one.
    host_copies_[id] = allocate_pinned(plan.bytes_of(id));
  }
}

DeviceRows DeviceBuffers::on_device(BufferId buffer) const {
  const BufferView view = plan_.view(memory_.get(), buffer);
  return {view.data, view.stride, plan_[buffer].width, plan_[buffer].format};
}

DeviceRows DeviceBuffers::on_host(BufferId buffer) const {
  DeviceRows rows = on_device(buffer);
  rows.data = host_copies_.at(buffer).get();
  return rows;
}

}  // namespace moesaic::cuda
