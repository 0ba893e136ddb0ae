#pragma once

#include "backend/cuda/kernels/attention/kv_splits.cuh"
#include "backend/cuda/kernels/attention/tiling.cuh"

// A key source numbers the keys of an attention tile, and copies them to shared memory a step at a time.
// keys_of() returns the end of those that a row sees. locate() is called a step before load_step(), which
// takes its result, so that the copies do not wait for the block table.
namespace moesaic::cuda {

struct TokenRun {
  int first, count;
};

// A tile's keys are the positions of its sequence.
template <typename Tiling>
class ContiguousKeys {
 public:
  using Keys = KeyRange<Tiling::kStepKeys>;
  using Arguments = AttentionArguments;

  __device__ ContiguousKeys(const AttentionArguments& a, int first_row, int kv_head)
      : a_(a),
        kv_head_(kv_head),
        kv_blocks_(a.block_table.row<std::int32_t>(*a.sequences.row<std::int32_t>(first_row))) {}

  __device__ int keys_of(int row) const { return *a_.positions.row<std::int32_t>(row) + 1; }

  // Returns the KV block that this warp copies from.
  __device__ int locate(Keys keys, int first) const {
    return kv_blocks_[std::min(first + warp_index() * kWarpKeys, keys.end - 1) / kKvBlockSize];
  }

  // The cache's slots outside the tile's keys may hold anything, so they are staged as zeros.
  __device__ void load_step(Keys keys, int first, int kv_block, std::byte* stage) const {
    // One copy of a warp covers this many keys.
    constexpr int kCopyKeys = Tiling::kDim == 64 ? 2 : 1;
    constexpr int kKeyLanes = kWarpSize / kCopyKeys;
    const int token_bytes = 2 * Tiling::token_width(a_);
    const int warp_key = warp_index() * kWarpKeys;
    const int key = warp_key + lane_index() / kKeyLanes;
    const bool whole = first + warp_key >= keys.begin && first + warp_key + kWarpKeys <= keys.end;
    const auto copy = [&](int at) {
      const std::byte* from =
          a_.cache.row(kv_block) + ((kv_head_ * kKvBlockSize + key % kKvBlockSize) * token_bytes + at);
      std::byte* to = stage + (key * Tiling::token_stride(a_) + at);
      if (whole) {
#pragma unroll
        for (int i = 0; i < kWarpKeys; i += kCopyKeys)
          start_copy(to + i * Tiling::token_stride(a_), from + i * token_bytes);
        return;
      }
#pragma unroll 1
      for (int i = 0; i < kWarpKeys; i += kCopyKeys) {
        const bool inside = first + key + i >= keys.begin && first + key + i < keys.end;
        start_copy(to + i * Tiling::token_stride(a_), from + i * token_bytes, inside ? 16 : 0);
      }
    };
    if constexpr (Tiling::kDim * 4 == 16 * kKeyLanes) {
      copy(16 * (lane_index() % kKeyLanes));
    } else {
#pragma unroll 1
      for (int at = 16 * lane_index(); at < token_bytes; at += 16 * kWarpSize) copy(at);
    }
  }

 private:
  static constexpr int kWarpKeys = Tiling::kWarpKeys;

  const AttentionArguments& a_;
  const int kv_head_;
  const std::int32_t* const kv_blocks_;
};

struct GatheringArguments : AttentionArguments {
  SparseArguments sparse;
};

// The keys of a tile, which has one token, lie anywhere in one or two caches.
template <typename Tiling>
class GatheredKeys {
 public:
  using Keys = KeyRange<Tiling::kStepKeys>;
  using Arguments = GatheringArguments;

  __device__ GatheredKeys(const GatheringArguments& a, int row, int kv_head)
      : a_(a), row_(row), kv_head_(kv_head) {
    const SparseArguments& s = a.sparse;
    const int end = tokens();
    if (s.selects) {
      picked_ = s.selection.chosen(end) * unit_keys();
    } else if (s.compressed) {
      picked_ = end / s.picked.layout.ratio;
    }
    run_start_ = s.selects && !s.compressed ? s.selection.candidates(end) * s.selection.unit
                                            : std::max(end - s.window, 0);
  }

  __device__ int keys_of(int /*row*/) const { return picked_ + tokens() - run_start_; }

  // Lane i gets the address of the warp's key i. Keys past the end repeat the last.
  __device__ std::uintptr_t locate(Keys keys, int first) const {
    const int key = std::min(first + warp_index() * kWarpKeys + lane_index() % kWarpKeys, keys.end - 1);
    const bool picked = key < picked_;
    const PagedCache& cache = picked ? a_.sparse.picked : a_.sparse.tokens;
    const int entry = picked ? picked_entry(key) : run_start_ + key - picked_;
    return reinterpret_cast<std::uintptr_t>(
        cache.entry(*a_.sequences.row<std::int32_t>(row_), entry, kv_head_));
  }

  // A warp copies one entry at a time, so its loads are coalesced. Keys past the end are staged as zeros.
  __device__ void load_step(Keys keys, int first, std::uintptr_t addresses, std::byte* stage) const {
    const int entry_bytes = 2 * Tiling::token_width(a_);
#pragma unroll 1
    for (int i = 0; i < kWarpKeys; ++i) {
      const int key = warp_index() * kWarpKeys + i;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle takes no pointer
      const auto* from = reinterpret_cast<const std::byte*>(__shfl_sync(kAllLanes, addresses, i));
#pragma unroll 1
      for (int at = 16 * lane_index(); at < entry_bytes; at += 16 * kWarpSize)
        start_copy(stage + key * Tiling::token_stride(a_) + at, from + at, first + key < keys.end ? 16 : 0);
    }
  }

 private:
  static constexpr int kWarpKeys = Tiling::kWarpKeys;

  __device__ int tokens() const { return *a_.positions.row<std::int32_t>(row_) + 1; }
  __device__ int unit_keys() const { return a_.sparse.compressed ? 1 : a_.sparse.selection.unit; }

  __device__ int picked_entry(int key) const {
    const SparseArguments& s = a_.sparse;
    if (!s.selects) return key;
    const int place = (s.selection.per_head ? kv_head_ * s.selection.top_k : 0) + key / unit_keys();
    return s.candidates.row<std::int32_t>(row_)[place] * unit_keys() + key % unit_keys();
  }

  const GatheringArguments& a_;
  const int row_, kv_head_;
  int picked_ = 0;     // keys
  int run_start_ = 0;  // a position
};

}  // namespace moesaic::cuda
