#pragma once

#include "backend/cuda/kernels/device_rows.h"
#include "program/parallel_layout.h"

// In a padded dispatch every replica sends `tokens` rows, whatever its step has, so that no size depends on
// the routing. A slot is a place for a token-expert pair: the slots count replicas, their rows, and each
// row's choices.
namespace moesaic::cuda {

struct PaddedDispatch {
  int tokens = 0;
  int top_k = 0;
  int replicas = 0;
  int experts = 0;
  IndexRange held;
  LiveRows rows;  // of this rank's replica

  DeviceRows choices;                   // of this replica's tokens
  std::int32_t* own_choices = nullptr;  // by this replica's slot, with -1 in the padding
  std::int32_t* all_choices = nullptr;  // by slot

  DeviceRows offsets, source_rows;  // as in op::Groups
  int* received_tokens = nullptr;   // These two are the counts of their domains.
  int* received_pairs = nullptr;
  std::int32_t* slots = nullptr;        // of each received pair
  std::int32_t* own_offsets = nullptr;  // These two sort this replica's pairs as op::GroupByExpert does.
  std::int32_t* own_rows = nullptr;

  __host__ __device__ int replica_slots() const { return tokens * top_k; }
};

// Fills `own_choices`.
cudaError_t launch_pad_choices(const PaddedDispatch& dispatch, cudaStream_t stream);
// Fills all that follows `all_choices`.
cudaError_t launch_sort_slots(const PaddedDispatch& dispatch, cudaStream_t stream);

inline constexpr int kMaxOwners = 256;

// Both kernels of a combine copy whole strides, which must be equal.
struct PaddedCombine {
  PaddedDispatch dispatch;
  BufferView from, to;
  // The received rows have one block of this replica's slots for each of these owners of whole experts, or
  // only one if every rank has a slice of each.
  int owners = 1;
  std::int16_t first_experts[kMaxOwners] = {};
};

// Takes each received pair's result to the row of its slot.
cudaError_t launch_spread_results(const PaddedCombine& combine, cudaStream_t stream);
// Takes each result of this replica's pairs from its owner's block to its sorted row.
cudaError_t launch_collect_results(const PaddedCombine& combine, cudaStream_t stream);

}  // namespace moesaic::cuda
