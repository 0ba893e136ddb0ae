#include "backend/cuda/binder.h"

#include <algorithm>

#include "core/error.h"

namespace moesaic::cuda {

DeviceRows Binder::rows(BufferId buffer) {
  if (buffers_.is_input(buffer) && sent_.insert(buffer).second) inputs_.push_back(buffer);
  return buffers_.on_device(buffer);
}

std::byte* Binder::copy_to_device(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  std::byte* copy = constants_.emplace_back(allocate_on_device(bytes.size())).get();
  check(cudaMemcpy(copy, bytes.data(), bytes.size(), cudaMemcpyHostToDevice), "loading constants");
  return copy;
}

std::vector<Launch> bind_stage(Binder& binder, const Stage& stage) {
  binder.begin_stage();
  std::vector<Launch> launches;
  for (const Op& op : stage.ops) {
    launches.push_back(std::visit(
        [&](const auto& description) -> Launch {
          if constexpr (requires { bind_op(binder, description); }) {
            return bind_op(binder, description);
          } else {
            fail("the CUDA back end runs this op only in a row chain");
          }
        },
        op));
  }
  for (const RowChain& chain : stage.chains) launches.push_back(bind_chain(binder, chain));
  return launches;
}

std::size_t scratch_bytes(const Plan& plan) {
  std::size_t max_bytes = 0;
  for (const std::vector<Stage>& stages : plan.graphs) {
    for (const Stage& stage : stages) {
      std::size_t bytes = 0;
      const auto add = [&](const auto& description) {
        if constexpr (requires { scratch_bytes(plan, description); })
          bytes += scratch_bytes(plan, description);
      };
      for (const Op& op : stage.ops) std::visit(add, op);
      for (const RowChain& chain : stage.chains) {
        for (const Op& op : chain.ops) std::visit(add, op);
      }
      max_bytes = std::max(max_bytes, bytes);
    }
  }
  return max_bytes;
}

}  // namespace moesaic::cuda
