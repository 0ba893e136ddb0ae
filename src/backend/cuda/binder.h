#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "backend/cuda/device_buffers.h"
#include "backend/cuda/device_weights.h"
#include "backend/cuda/kernels/attention/attention.h"

namespace moesaic::cuda {

// Enqueues a bound op's kernels, with grids for steps of up to `max_rows` rows.
using Launch = std::function<cudaError_t(const RowCounts& max_rows, cudaStream_t stream)>;

// The binder has all that binding an op needs.
class Binder {
 public:
  // `constants` gets the memory that the launches will need.
  Binder(const Program& program, const Plan& of, bool fuse, DeviceBuffers& buffers, DeviceWeights& loaded,
         std::byte* scratch, std::vector<DeviceBlock>& constants)
      : plan(of),
        weights(loaded),
        fuses(fuse),
        reads_(program.read_counts()),
        buffers_(buffers),
        scratch_(scratch),
        constants_(constants) {}

  const Plan& plan;
  DeviceWeights& weights;
  const bool fuses;

  // Returns whether only one operand of one op ever reads the buffer, so that a fused kernel may skip it.
  bool is_read_once(BufferId buffer) const {
    return plan[buffer].role == BufferRole::Scratch && reads_[static_cast<std::size_t>(buffer)] == 1;
  }

  DeviceRows rows(BufferId buffer);
  DeviceRows rows(const std::optional<BufferId>& buffer) { return buffer ? rows(*buffer) : DeviceRows{}; }
  // An input of which a kernel reads little can stay in the host's memory.
  DeviceRows rows_on_host(BufferId buffer) { return buffers_.on_host(buffer); }
  LiveRows live(const Rows& of) const { return buffers_.live(of); }
  // A graph that continues another finds on the device the inputs that were sent before the break.
  void begin_graph(bool continues) {
    if (!continues) sent_.clear();
  }
  // Returns the inputs that a launch must send for the ops that were bound since the last call.
  std::vector<BufferId> take_inputs() { return std::exchange(inputs_, {}); }

  // Returns a copy on the device, or null if there are no values.
  template <typename T>
  T* constant(const std::vector<T>& values) {
    return reinterpret_cast<T*>(copy_to_device(std::as_bytes(std::span(values))));
  }

  // The launches of a stage run side by side, each with its own part of the scratch. Each op takes what
  // scratch_bytes() says.
  void begin_stage() { scratch_taken_ = 0; }
  std::byte* take_scratch(std::size_t bytes) {
    return scratch_ + std::exchange(scratch_taken_, scratch_taken_ + bytes);
  }

 private:
  std::byte* copy_to_device(std::span<const std::byte> bytes);

  const std::vector<int> reads_;
  DeviceBuffers& buffers_;
  std::byte* const scratch_;
  std::vector<DeviceBlock>& constants_;
  std::size_t scratch_taken_ = 0;
  std::set<BufferId> sent_;
  std::vector<BufferId> inputs_;
};

// Binding throws an Error for a shape beyond the kernels' limits.
std::vector<Launch> bind_stage(Binder& binder, const Stage& stage);
// Returns the most scratch memory that one stage takes.
std::size_t scratch_bytes(const Plan& plan);

// bind_stage() and scratch_bytes() call these for each op.
Launch bind_op(Binder& binder, const op::Matmul& op);
Launch bind_op(Binder& binder, const op::GatedMatmul& op);
Launch bind_op(Binder& binder, const op::HeadMatmul& op);
Launch bind_op(Binder& binder, const op::Attention& op);
Launch bind_op(Binder& binder, const op::Indexer& op);
Launch bind_op(Binder& binder, const op::CausalConv& op);
Launch bind_op(Binder& binder, const op::DeltaRule& op);
Launch bind_op(Binder& binder, const op::Route& op);
Launch bind_op(Binder& binder, const op::GroupByExpert& op);
Launch bind_chain(Binder& binder, const RowChain& chain);

std::size_t scratch_bytes(const Plan& plan, const op::Matmul& op);
std::size_t scratch_bytes(const Plan& plan, const op::GatedMatmul& op);
std::size_t scratch_bytes(const Plan& plan, const op::HeadMatmul& op);
std::size_t scratch_bytes(const Plan& plan, const op::Attention& op);
std::size_t scratch_bytes(const Plan& plan, const op::Indexer& op);
std::size_t scratch_bytes(const Plan& plan, const op::Sample& op);

CacheLayout cache_layout(const op::AttentionSpec& spec);
PagedCache paged_cache(Binder& binder, BufferId block_table, BufferId cache, const op::AttentionSpec& spec);

}  // namespace moesaic::cuda
