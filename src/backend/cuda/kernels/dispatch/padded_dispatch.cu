#include "backend/cuda/kernels/dispatch/padded_dispatch.h"

#include "backend/cuda/kernels/dispatch/sort_pairs.cuh"
#include "backend/cuda/kernels/launch.cuh"

namespace moesaic::cuda {
namespace {

constexpr int kDispatchThreads = 256;
constexpr int kRowThreads = 128;

__global__ void pad_choices(const __grid_constant__ PaddedDispatch d) {
  for (int slot = Block::rank(); slot < d.replica_slots(); slot += Block::size()) {
    const int row = slot / d.top_k;
    d.own_choices[slot] = row < d.rows.count() ? d.choices.row<std::int32_t>(row)[slot % d.top_k] : -1;
  }
}

// The first block sorts the pairs that this rank receives, and the second those that it sends.
__global__ void __launch_bounds__(kDispatchThreads) sort_slots(const __grid_constant__ PaddedDispatch d) {
  __shared__ int counts[kRoutingWords];
  if (blockIdx.x == 1) {
    sort_pairs(
        d.replica_slots(), d.experts, d.own_offsets, counts, [&](int slot) { return d.own_choices[slot]; },
        [&](int slot, int sorted) { d.own_rows[slot] = sorted; });
    return;
  }
  auto* const offsets = d.offsets.row<std::int32_t>(0);
  sort_pairs(
      d.replicas * d.replica_slots(), d.held.count, offsets, counts,
      [&](int slot) {
        const int expert = d.all_choices[slot] - d.held.first;
        return expert < d.held.count ? expert : -1;
      },
      [&](int slot, int sorted) {
        *d.source_rows.row<std::int32_t>(sorted) = slot / d.top_k;
        d.slots[sorted] = slot;
      });
  if (Block::rank() == 0) {
    *d.received_tokens = d.replicas * d.tokens;
    *d.received_pairs = offsets[d.held.count];
  }
}

__device__ void copy_row(const PaddedCombine& c, int from_row, int to_row) {
  const auto* from = reinterpret_cast<const uint4*>(c.from.data + from_row * c.from.stride);
  auto* to = reinterpret_cast<uint4*>(c.to.data + to_row * c.to.stride);
  for (int i = Block::rank(); i < static_cast<int>(c.to.stride / sizeof(uint4)); i += Block::size())
    to[i] = from[i];
}

__global__ void spread_results(const __grid_constant__ PaddedCombine c) {
  const int pair = static_cast<int>(blockIdx.x);
  if (pair < *c.dispatch.received_pairs) copy_row(c, pair, c.dispatch.slots[pair]);
}

__global__ void collect_results(const __grid_constant__ PaddedCombine c) {
  const int slot = static_cast<int>(blockIdx.x);
  const int expert = c.dispatch.own_choices[slot];
  if (expert < 0) return;
  // Ranks without experts start where the next does, so the last that starts early enough is the owner.
  int owner = 0;
  while (owner + 1 < c.owners && c.first_experts[owner + 1] <= expert) ++owner;
  copy_row(c, owner * c.dispatch.replica_slots() + slot, c.dispatch.own_rows[slot]);
}

}  // namespace

cudaError_t launch_pad_choices(const PaddedDispatch& dispatch, cudaStream_t stream) {
  return launch(pad_choices, dim3(1), kDispatchThreads, dispatch, stream);
}

cudaError_t launch_sort_slots(const PaddedDispatch& dispatch, cudaStream_t stream) {
  return launch(sort_slots, dim3(2), kDispatchThreads, dispatch, stream);
}

cudaError_t launch_spread_results(const PaddedCombine& combine, cudaStream_t stream) {
  return launch(spread_results, dim3(combine.dispatch.replicas * combine.dispatch.replica_slots()),
                kRowThreads, combine, stream);
}

cudaError_t launch_collect_results(const PaddedCombine& combine, cudaStream_t stream) {
  return launch(collect_results, dim3(combine.dispatch.replica_slots()), kRowThreads, combine, stream);
}

}  // namespace moesaic::cuda
