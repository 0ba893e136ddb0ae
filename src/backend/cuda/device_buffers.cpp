#include "backend/cuda/device_buffers.h"

namespace moesaic::cuda {

Plan plan_on_device(Program program, const RowCounts& capacity) {
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      if (const auto* sample = std::get_if<op::Sample>(&op))
        program[sample->edits].width = program[sample->masks].width = 0;
    }
  }
  return plan_in_stages(program, capacity, unpadded_stride);
}

DeviceBuffers::DeviceBuffers(const Program& program, const MemoryPlan& plan)
    : plan_(plan),
      memory_(allocate_on_device(plan.bytes)),
      device_counts_(allocate_on_device(sizeof(RowCounts))) {
  std::set<BufferId> pinned;
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      for (const auto& [buffer, access] : operands_of(op)) {
        if (access == Access::Write) written_.insert(buffer);
      }
      if (const auto* sample = std::get_if<op::Sample>(&op))
        pinned.insert({sample->edits, sample->masks, sample->output});
    }
  }
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    const auto id = static_cast<BufferId>(index);
    const Buffer& buffer = program[id];
    if (buffer.role != BufferRole::Shared) continue;
    if (plan.bytes_of(id) > 0)
      check(cudaMemset(memory_.get() + plan.offsets[index], 0, plan.bytes_of(id)), "clearing buffers");
    // Pinning may wait for every GPU, so it must not happen once another rank's may be waiting for this one.
    const std::size_t bytes = buffer.bytes(plan.capacity);
    host_rows_[id] = {
        pinned.contains(id) ? pinned_.emplace_back(allocate_pinned(bytes)).get() : pageable_.allocate(bytes),
        buffer.stride(), buffer.width, buffer.format};
  }
}

DeviceRows DeviceBuffers::on_device(BufferId buffer) const {
  const BufferView view = plan_.view(memory_.get(), buffer);
  return {view.data, view.stride, plan_[buffer].width, plan_[buffer].format};
}

}  // namespace moesaic::cuda
