#pragma once

#include "backend/cuda/kernels/attention/tiling.cuh"

namespace moesaic::cuda {

// These point to a step's keys and values in shared memory.
struct StagedStep {
  const std::byte* tokens;
  const float* scales;  // [part][key], if the cache has any
};

// This class brings the steps of a block's KV splits to shared memory, ahead of their use. Each warp copies
// neighbouring keys. The cache's slots outside the tile's keys may hold anything, so they are staged as
// zeros. All threads of the block make each call.
template <typename Tiling>
class KeyPipeline {
 public:
  __device__ KeyPipeline(const AttentionLaunch& a, const Tile& tile)
      : a_(a), tile_(tile), step_(tile.first_step) {
    locate();
#pragma unroll 1
    for (int ahead = 1; ahead < stages(); ++ahead) load();
  }

  // Returns the next step, once the whole block's copies for it have arrived.
  __device__ StagedStep next() {
    if (stages() > 1) receive(stages() - 2);
    __syncthreads();
    load();
    if (stages() == 1) {
      receive(0);
      __syncthreads();
    }
    const std::byte* stage = stage_at(free_stage_);
    return {Tiling::kWidensStage ? widen(stage) : stage,
            reinterpret_cast<const float*>(stage + Tiling::scales_offset(a_))};
  }

 private:
  using Codes = typename Tiling::Codes;
  static constexpr int kWarpKeys = Tiling::kWarpKeys;
  // This many lanes take 16 bytes each of one token.
  static constexpr int kKeyLanes =
      Tiling::kDim != 0 ? std::min(2 * Tiling::kDim * Codes::kBytes / 16, kWarpSize) : kWarpSize;
  static constexpr int kPassKeys = kWarpSize / kKeyLanes;

  __device__ int stages() const { return Tiling::stages(a_); }
  __device__ int stage_after(int stage) const { return stage + 1 == stages() ? 0 : stage + 1; }
  __device__ std::byte* stage_at(int stage) const {
    return dynamic_shared_memory() + Tiling::stage_offset(a_, stage);
  }
  __device__ int token_bytes() const { return Codes::kBytes * Tiling::token_width(a_); }
  __device__ bool gathers() const { return Tiling::kGathers && a_.sparse.enabled; }
  __device__ bool is_seen(int key) const { return key >= tile_.keys.begin && key < tile_.keys.end; }
  __device__ static int warp_key() { return warp_index() * kWarpKeys; }
  // A lane finds this key of a step, and fetches its scales.
  __device__ static int own_key() { return warp_key() + lane_index() % kWarpKeys; }
  __device__ int own_sparse_key() const { return std::min(step_ + own_key(), tile_.keys.end - 1); }
  __device__ const PagedCache& cache_of(int sparse_key) const {
    return sparse_key < tile_.sparse.picked ? a_.sparse.picked : a_.tokens;
  }

  __device__ static int lane_offset() { return 16 * (lane_index() % kKeyLanes); }

  // Calls `visit(offset from the lane's first)` for each of the lane's vectors in a token.
  template <typename Visit>
  __device__ void for_each_vector(Visit visit) const {
#pragma unroll(Tiling::kDim != 0 ? 2 : 1)
    for (int at = 0; at < token_bytes(); at += 16 * kKeyLanes) {
      if (Tiling::kDim != 0 || lane_offset() + at < token_bytes()) visit(at);
    }
  }

  __device__ int entry_of(int sparse_key) const {
    const SparseArguments& s = a_.sparse;
    if (sparse_key >= tile_.sparse.picked) return tile_.sparse.run_start + sparse_key - tile_.sparse.picked;
    if (!s.selects) return sparse_key;
    const int unit = s.compressed ? 1 : s.selection.unit;
    const int place = (s.selection.per_head ? tile_.kv_head * s.selection.top_k : 0) + sparse_key / unit;
    return s.candidates.row<std::int32_t>(tile_.tokens.first)[place] * unit + sparse_key % unit;
  }

  // This runs a step before the copies that need its result, so that they do not wait for the block table.
  __device__ void locate() {
    if (gathers()) {
      const int key = own_sparse_key();
      slot_ = cache_of(key).slot(tile_.sequence, entry_of(key));
    } else {
      const unsigned key = std::min(step_ + warp_key(), tile_.keys.end - 1);
      slot_.block = a_.tokens.block_table.template row<KvBlockId>(tile_.sequence)[key / kKvBlockSize];
    }
  }

  __device__ void load() {
    if (step_ < tile_.keys.end) {
      if (gathers()) {
        copy_gathered();
      } else {
        copy_contiguous();
      }
      step_ = next_step(step_, Tiling::kStepKeys);
      if (step_ >= tile_.keys.end) step_ = tile_.split_of(step_).following_step;
      locate();
    }
    commit_copies();
    free_stage_ = stage_after(free_stage_);
  }

  __device__ void copy_contiguous() {
    const std::byte* block = a_.tokens.blocks.row(slot_.block);
    const int key = warp_key() + lane_index() / kKeyLanes;
    const int stride = Tiling::token_stride(a_);
    const std::byte* from =
        block + ((tile_.kv_head * kKvBlockSize + key % kKvBlockSize) * token_bytes() + lane_offset());
    std::byte* to = stage_at(free_stage_) + (key * stride + lane_offset());
    if (is_seen(step_ + warp_key()) && is_seen(step_ + warp_key() + kWarpKeys - 1)) {
      for_each_vector([&](int at) {
#pragma unroll
        for (int i = 0; i < kWarpKeys; i += kPassKeys)
          start_copy(to + at + i * stride, from + at + i * token_bytes());
      });
    } else {
#pragma unroll 1
      for (int i = 0; i < kWarpKeys; i += kPassKeys) {
        const int bytes = is_seen(step_ + key + i) ? 16 : 0;
        for_each_vector(
            [&](int at) { start_copy(to + at + i * stride, from + at + i * token_bytes(), bytes); });
      }
    }
    if constexpr (Codes::kScaled) {
      const int entry = tile_.kv_head * kKvBlockSize + own_key() % kKvBlockSize;
      copy_scales(block + a_.layout().kv_heads * kKvBlockSize * token_bytes() + entry * sizeof(float2));
    }
  }

  __device__ void copy_gathered() {
    const PagedCache& cache = cache_of(own_sparse_key());
    const auto own = reinterpret_cast<std::uintptr_t>(cache.codes(slot_, tile_.kv_head));
#pragma unroll 1
    for (int i = lane_index() / kKeyLanes; i < kWarpKeys; i += kPassKeys) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle takes no pointer
      const auto* from = reinterpret_cast<const std::byte*>(__shfl_sync(kAllLanes, own, i)) + lane_offset();
      std::byte* to = stage_at(free_stage_) + (warp_key() + i) * Tiling::token_stride(a_) + lane_offset();
      const int bytes = step_ + warp_key() + i < tile_.keys.end ? 16 : 0;
      for_each_vector([&](int at) { start_copy(to + at, from + at, bytes); });
    }
    if constexpr (Codes::kScaled) copy_scales(cache.scales(slot_, tile_.kv_head));
  }

  // A copy takes 16 aligned bytes, which are the scales of two entries. They go to the token's padding.
  __device__ std::byte* own_padding(int stage) const {
    return stage_at(stage) + own_key() * Tiling::token_stride(a_) + token_bytes();
  }

  __device__ float* own_scales(int stage) const {
    return reinterpret_cast<float*>(stage_at(stage) + Tiling::scales_offset(a_)) + own_key();
  }

  // Until they arrive, the place of the key's scale says which half of the padding will have them.
  __device__ void copy_scales(const std::byte* scales) const {
    if (lane_index() >= kWarpKeys) return;
    const unsigned half = reinterpret_cast<std::uintptr_t>(scales) / sizeof(float2) % 2;
    *own_scales(free_stage_) = __uint_as_float(half);
    start_copy(own_padding(free_stage_), scales - half * sizeof(float2), is_seen(step_ + own_key()) ? 16 : 0);
  }

  // Waits for this thread's copies of the next step, while those of `later_steps` stay in flight.
  __device__ void receive(int later_steps) const {
    static_assert(Tiling::kMostStages <= 4);
    if (Tiling::kMostStages == 2 || later_steps == 0) {
      wait_for_copies<0>();
    } else if (later_steps == 1) {
      wait_for_copies<1>();
    } else {
      wait_for_copies<2>();
    }
    if (!Codes::kScaled || lane_index() >= kWarpKeys) return;
    const int stage = stage_after(free_stage_);
    float* scales = own_scales(stage);
    const float2 pair = reinterpret_cast<const float2*>(own_padding(stage))[__float_as_uint(*scales)];
    scales[0] = pair.x;
    scales[Tiling::kStepKeys] = pair.y;
  }

  // The even bytes of a vector are its first 8 channels. Half of the lanes begin with the odd bytes, so that
  // no two stores meet in a bank.
  __device__ const std::byte* widen(const std::byte* stage) const {
    std::byte* const widened = dynamic_shared_memory() + Tiling::widened_offset(a_);
    with_byte_decoder(a_.tokens.blocks.format, [&]<typename Decoder>(Decoder) {
#pragma unroll 2
      for (int i = 0; i < kWarpKeys; i += kPassKeys) {
        const int key = warp_key() + lane_index() / kKeyLanes + i;
        for_each_vector([&](int offset) {
          const int at = lane_offset() + offset;
          const uint4 codes = *reinterpret_cast<const uint4*>(stage + key * Tiling::token_stride(a_) + at);
          auto* to = reinterpret_cast<uint4*>(widened + key * Tiling::token_stride(a_, 2) + 2 * at);
#pragma unroll
          for (int turn = 0; turn < 2; ++turn) {
            const int odd = (lane_index() / 4 + turn) % 2;
            to[odd] = {Decoder::widen(codes.x, odd), Decoder::widen(codes.y, odd),
                       Decoder::widen(codes.z, odd), Decoder::widen(codes.w, odd)};
          }
        });
      }
    });
    __syncthreads();
    return widened;
  }

  const AttentionLaunch& a_;
  const Tile& tile_;
  int step_;  // which is copied next
  CacheSlot slot_{};
  int free_stage_ = 0;  // which is filled next
};

}  // namespace moesaic::cuda
