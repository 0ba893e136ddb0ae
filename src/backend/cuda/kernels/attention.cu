#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/teams.cuh"
#include "core/arithmetic.h"

// A block serves a tile: up to 16 query heads of one token that share their keys. So all rows of a
// tensor-core operand have the same mask, and a masked key is simply not loaded. Queries and probabilities go
// in as sums of 16-bit terms.
//
// Keys come in blocks of 128 at fixed positions, and block b belongs to strand b % 16. A strand folds its
// blocks from left to right, and the strands are then folded in order. One thread block may do all the
// strands, or each may have its own when rows are few: the bits are the same.
namespace moesaic::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileHeads = 16;
constexpr int kKvBlocksPerKeyBlock = 8;
constexpr int kBlockKeys = kKvBlocksPerKeyBlock * kKvBlockSize;
constexpr int kWarpKeyTiles = kBlockKeys / kWarps / 8;
constexpr int kStrands = 16;
// Lane 4g + t loads channels 8t to 8t + 7 of a stretch, from key g of 8.
constexpr int kStretch = 32;

// This lane's share of a softmax-weighted sum: heads g and g + 8, and 8 channels of each of the warp's
// kStretches.
template <int kStretches>
struct Partial {
  float largest[2] = {-INFINITY, -INFINITY};
  float weight[2] = {};
  float values[kStretches * 4][4] = {};

  static constexpr int kFloats = 4 + kStretches * 16;

  __device__ float& operator[](int i) {
    return i < 2 ? largest[i] : i < 4 ? weight[i - 2] : values[i / 4 - 1][i % 4];
  }

  // Rescales the sums to a new largest score.
  __device__ void raise_to(int half, float score) {
    const float factor = expf(largest[half] - score);
    largest[half] = score;
    weight[half] *= factor;
#pragma unroll
    for (float(&quad)[4] : values) {
      quad[2 * half] *= factor;
      quad[2 * half + 1] *= factor;
    }
  }

  __device__ void fold(Partial later) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float score = fmaxf(largest[half], later.largest[half]);
      raise_to(half, score);
      later.raise_to(half, score);
    }
#pragma unroll
    for (int i = 2; i < kFloats; ++i) (*this)[i] += later[i];
  }
};

__host__ __device__ int key_width(const AttentionArguments& a) {
  return a.latent ? a.layout.token_width() : a.layout.padded[0];
}
__host__ __device__ int key_stretches(const AttentionArguments& a) {
  return (key_width(a) + kStretch - 1) / kStretch;
}
__host__ __device__ int group_tiles(const AttentionArguments& a) {
  return (a.group_heads + kTileHeads - 1) / kTileHeads;
}
__host__ __device__ int row_tiles(const AttentionArguments& a) { return a.layout.kv_heads * group_tiles(a); }

// The left operands, as the tensor cores take them: [term][lane] for each 16 channels or keys.
using Operand = uint4[kFloatParts][kWarpSize];

struct SharedState {
  Operand probabilities[kKvBlocksPerKeyBlock];
  float largest[kWarps][kTileHeads];
  float weight[kWarps][kTileHeads];
};

// `pairs` is a.x to a.w of the matrix instruction.
template <typename Half>
__device__ void store_terms(float (&pairs)[4][2], Operand& operand) {
#pragma unroll
  for (int term = 0; term < kFloatParts; ++term) {
    operand[term][lane_index()] = {
        take_part<Half>(pairs[0][0], pairs[0][1]), take_part<Half>(pairs[1][0], pairs[1][1]),
        take_part<Half>(pairs[2][0], pairs[2][1]), take_part<Half>(pairs[3][0], pairs[3][1])};
  }
}

template <typename Half, int kStretches>
class Tile {
 public:
  using Result = Partial<kStretches>;

  __device__ Tile(const AttentionArguments& a, int row, int tile, SharedState& shared)
      : a_(a),
        row_(row),
        kv_head_(tile / group_tiles(a)),
        first_head_(tile % group_tiles(a) * kTileHeads),
        keys_(*a.positions.row<std::int32_t>(row) + 1),
        kv_blocks_(a.block_table.row<std::int32_t>(*a.sequences.row<std::int32_t>(row))),
        shared_(shared),
        queries_(reinterpret_cast<Operand*>(dynamic_shared_memory())) {}

  __device__ int strands() const { return std::min(ceil_div(keys_, int{kBlockKeys}), int{kStrands}); }

  __device__ void load_queries() {
    for (int operand = warp_index(); operand < 2 * key_stretches(a_); operand += kWarps) {
      float pairs[4][2];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        pairs[i / 2][i % 2] =
            query(i / 2 % 2, operand / 2 * kStretch + t_ * 8 + operand % 2 * 4 + i / 4 * 2 + i % 2);
      store_terms<Half>(pairs, queries_[operand]);
    }
    __syncthreads();
  }

  __device__ Result run_strand(int strand) {
    Result result;
    for (int first = strand * kBlockKeys; first < keys_; first += kStrands * kBlockKeys) {
      // One load serves the warp, in place of a dependent one before every key.
      const int key = first + lane_index() % kKvBlocksPerKeyBlock * kKvBlockSize;
      const int kv_block = key < keys_ ? kv_blocks_[key / kKvBlockSize] : 0;
      float scores[kWarpKeyTiles][4] = {};
      score(first, kv_block, scores);
      share_probabilities(scores, result);
      add_values(first, kv_block, result);
    }
    return result;
  }

  __device__ void write(const Result& result) const {
#pragma unroll
    for (int i = 0; i < kStretches * 16; ++i) {
      const int half = i % 4 / 2;
      const int channel = (warp_index() * kStretches + i / 16) * kStretch + t_ * 8 + i / 4 % 4 * 2 + i % 2;
      if (!has_head(half) || channel >= a_.layout.dims[0]) continue;
      a_.output.template row<float>(row_)[head(half) * a_.layout.dims[0] + channel] =
          result.values[i / 4][i % 4] / result.weight[half];
    }
  }

 private:
  __device__ bool has_head(int half) const { return first_head_ + 8 * half + g_ < a_.group_heads; }
  __device__ int head(int half) const { return kv_head_ * a_.group_heads + first_head_ + 8 * half + g_; }

  __device__ float query(int half, int channel) const {
    const int part = channel >= a_.layout.padded[0] ? 1 : 0;
    channel -= part * a_.layout.padded[0];
    if (!has_head(half) || channel >= a_.layout.dims[part] || (part == 1 && !a_.latent)) return 0;
    return a_.queries[part].template row<float>(row_)[head(half) * a_.layout.dims[part] + channel];
  }

  // This lane's channels of key g of a tile of 8, or null if it is masked. Lane i holds the block's KV block
  // i % 8.
  __device__ const std::uint16_t* key_start(int first, int lane_kv_block, int tile) const {
    const int kv_block = __shfl_sync(kAllLanes, lane_kv_block, tile / 2);
    const int key = 8 * tile + g_;
    return first + key < keys_ ? a_.cache.template row<std::uint16_t>(kv_block) +
                                     a_.layout.offset(kv_head_, key % kKvBlockSize) + t_ * 8
                               : nullptr;
  }

  __device__ uint4 load_stretch(const std::uint16_t* start, int offset, int stretch, int width) const {
    if (start == nullptr || stretch * kStretch + t_ * 8 >= width) return {0, 0, 0, 0};
    return *reinterpret_cast<const uint4*>(start + offset + stretch * kStretch);
  }

  // Each warp takes a quarter of the keys.
  __device__ void score(int first, int kv_block, float (&scores)[kWarpKeyTiles][4]) const {
    const int first_tile = warp_index() * kWarpKeyTiles;
    const std::uint16_t* starts[kWarpKeyTiles];
#pragma unroll
    for (int n = 0; n < kWarpKeyTiles; ++n) starts[n] = key_start(first, kv_block, first_tile + n);

    constexpr int kBatch = 2;  // stretches whose loads are in flight together
    const int stretches = first + 8 * first_tile < keys_ ? key_stretches(a_) : 0;
    for (int base = 0; base < stretches; base += kBatch) {
      uint4 keys[kBatch][kWarpKeyTiles];
#pragma unroll
      for (int i = 0; i < kBatch * kWarpKeyTiles; ++i)
        keys[i % kBatch][i / kBatch] = load_stretch(starts[i / kBatch], 0, base + i % kBatch, key_width(a_));
      // Tensor cores truncate their sums, so each batch starts from zero.
      float sums[kWarpKeyTiles][4] = {};
#pragma unroll
      for (int i = 0; i < kBatch * 2 * kFloatParts; ++i) {
        const int term = kFloatParts - 1 - i / (2 * kBatch);
        const int b = i / 2 % kBatch;
        const uint4 queries = queries_[2 * std::min(base + b, stretches - 1) + i % 2][term][lane_index()];
#pragma unroll
        for (int n = 0; n < kWarpKeyTiles; ++n) {
          Half::mma(sums[n], queries,
                    i % 2 == 0 ? uint2{keys[b][n].x, keys[b][n].y} : uint2{keys[b][n].z, keys[b][n].w});
        }
      }
#pragma unroll
      for (int i = 0; i < kWarpKeyTiles * 4; ++i) scores[i / 4][i % 4] += sums[i / 4][i % 4];
    }
#pragma unroll
    for (int i = 0; i < kWarpKeyTiles * 4; ++i) {
      float& value = scores[i / 4][i % 4];
      value = first + 8 * (first_tile + i / 4) + 2 * t_ + i % 2 < keys_ ? value * a_.scale : -INFINITY;
    }
  }

  __device__ void share_probabilities(float (&scores)[kWarpKeyTiles][4], Result& result) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = -INFINITY;
#pragma unroll
      for (const float(&quad)[4] : scores)
        largest = fmaxf(largest, fmaxf(quad[2 * half], quad[2 * half + 1]));
      largest = Warp::reduce<4>(largest, Largest{});
      if (t_ == 0) shared_.largest[warp_index()][8 * half + g_] = largest;
    }
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float largest = result.largest[half];
#pragma unroll
      for (const float(&of_warp)[kTileHeads] : shared_.largest)
        largest = fmaxf(largest, of_warp[8 * half + g_]);
      result.raise_to(half, largest);
      float weight = 0;
#pragma unroll
      for (int i = 0; i < 2 * kWarpKeyTiles; ++i) {
        float& value = scores[i / 2][2 * half + i % 2];
        value = expf(value - largest);
        weight += value;
      }
      weight = Warp::reduce<4>(weight, Sum{});
      if (t_ == 0) shared_.weight[warp_index()][8 * half + g_] = weight;
    }
#pragma unroll
    for (int n = 0; n < kWarpKeyTiles; n += 2) {
      float pairs[4][2];
#pragma unroll
      for (int i = 0; i < 8; ++i) pairs[i / 2][i % 2] = scores[n + i / 4][i % 4];
      store_terms<Half>(pairs, shared_.probabilities[(warp_index() * kWarpKeyTiles + n) / 2]);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * kWarps; ++i) result.weight[i % 2] += shared_.weight[i / 2][8 * (i % 2) + g_];
  }

  // Each warp takes a quarter of the channels.
  __device__ void add_values(int first, int kv_block, Result& result) const {
    const int first_stretch = warp_index() * kStretches;
    const int width = a_.layout.padded[0];
    if (first_stretch * kStretch >= width) return;
    constexpr int kBatch = 4 / kStretches;  // KV blocks whose loads are in flight together
    for (int base = 0; base < kKvBlocksPerKeyBlock && first + base * kKvBlockSize < keys_; base += kBatch) {
      uint4 values[2 * kBatch][kStretches];
#pragma unroll
      for (int tile = 0; tile < 2 * kBatch; ++tile) {
        const std::uint16_t* start = key_start(first, kv_block, 2 * base + tile);
#pragma unroll
        for (int s = 0; s < kStretches; ++s)
          values[tile][s] = load_stretch(start, a_.latent ? 0 : width, first_stretch + s, width);
      }
#pragma unroll
      for (int p = 0; p < kBatch; ++p)
        add_kv_block(shared_.probabilities[base + p], values[2 * p], values[2 * p + 1], result);
    }
  }

  __device__ static void add_kv_block(const Operand& probabilities, const uint4 (&early)[kStretches],
                                      const uint4 (&late)[kStretches], Result& result) {
    uint4 terms[kFloatParts];
#pragma unroll
    for (int term = 0; term < kFloatParts; ++term) terms[term] = probabilities[term][lane_index()];
#pragma unroll
    for (int s = 0; s < kStretches; ++s) {
      const uint2 columns[4] = {{transpose_8x8(early[s].x), transpose_8x8(late[s].x)},
                                {transpose_8x8(early[s].y), transpose_8x8(late[s].y)},
                                {transpose_8x8(early[s].z), transpose_8x8(late[s].z)},
                                {transpose_8x8(early[s].w), transpose_8x8(late[s].w)}};
#pragma unroll
      for (int i = 0; i < 4 * kFloatParts; ++i)
        Half::mma(result.values[4 * s + i % 4], terms[i / 4], columns[i % 4]);
    }
  }

  const AttentionArguments& a_;
  const int g_ = lane_index() / 4;
  const int t_ = lane_index() % 4;
  const int row_, kv_head_, first_head_, keys_;
  const std::int32_t* const kv_blocks_;
  SharedState& shared_;
  Operand* const queries_;
};

template <typename Half, int kStretches>
__global__ void __launch_bounds__(kThreads, kStretches == 1 ? 3 : 2)
    attention(const __grid_constant__ AttentionArguments a) {
  using Result = Partial<kStretches>;
  __shared__ SharedState shared;
  // Late rows have the most keys, and so start first.
  const int index = a.rows.count() * row_tiles(a) - 1 - static_cast<int>(blockIdx.x);
  if (index < 0) return;
  Tile<Half, kStretches> tile(a, index / row_tiles(a), index % row_tiles(a), shared);
  const int own_strand = static_cast<int>(blockIdx.y);
  if (own_strand >= tile.strands()) return;
  tile.load_queries();

  const bool alone = gridDim.y == 1 || tile.strands() == 1;
  Result total;
  for (int strand = own_strand; strand < (alone ? tile.strands() : own_strand + 1); ++strand) {
    const Result part = tile.run_strand(strand);
    if (strand == own_strand) {
      total = part;
    } else {
      total.fold(part);
    }
  }
  if (!alone) {
    const auto stored = [&](int strand, int i) -> float& {
      return a.partials[((index * kStrands + strand) * Result::kFloats + i) * kThreads + Block::rank()];
    };
    const auto load = [&](int strand) {
      Result part;
#pragma unroll
      for (int i = 0; i < Result::kFloats; ++i) part[i] = stored(strand, i);
      return part;
    };
#pragma unroll
    for (int i = 0; i < Result::kFloats; ++i) stored(own_strand, i) = total[i];
    if (!Block::is_last_of(tile.strands(), a.arrivals + index)) return;
    total = load(0);
#pragma unroll(4 / kStretches)
    for (int strand = 1; strand < tile.strands(); ++strand) total.fold(load(strand));
  }
  tile.write(total);
}

bool has_wide_values(const AttentionArguments& a) { return a.layout.padded[0] > kWarps * kStretch; }

template <typename Half>
cudaError_t launch_for(const AttentionArguments& a, int rows, cudaStream_t stream) {
  static_assert(kMaxValueDim == 4 * kWarps * kStretch);
  const auto kernel = has_wide_values(a) ? attention<Half, 4> : attention<Half, 1>;
  const cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                  2 * kMaxKeyDim / kStretch * sizeof(Operand));
  if (status != cudaSuccess) return status;
  const int tiles = rows * row_tiles(a);
  return launch(kernel, dim3(tiles, tiles <= kMaxSharedTiles ? kStrands : 1), kThreads, a, stream,
                2 * key_stretches(a) * sizeof(Operand));
}

}  // namespace

std::size_t attention_scratch_bytes(const AttentionArguments& arguments, int rows) {
  const std::size_t tiles = std::min(rows * row_tiles(arguments), kMaxSharedTiles);
  return tiles * kStrands * kThreads * sizeof(float) *
         (has_wide_values(arguments) ? Partial<4>::kFloats : Partial<1>::kFloats);
}

cudaError_t launch_attention(const AttentionArguments& arguments, int rows, cudaStream_t stream) {
  return arguments.cache.format == RowFormat::Bf16 ? launch_for<Bf16>(arguments, rows, stream)
                                                   : launch_for<F16>(arguments, rows, stream);
}

}  // namespace moesaic::cuda
