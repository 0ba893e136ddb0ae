#pragma once

#include "backend/cuda/kernels/attention/kv_splits.cuh"
#include "backend/cuda/kernels/floats.cuh"
#include "core/arithmetic.h"

// A tile is what a thread block works on at one time. It has a row for each pair of a token and a query head,
// where the tokens are neighbours in one sequence and the heads share a KV head.
namespace moesaic::cuda {

// A narrow tile has up to this many rows, and a wide one has more.
inline constexpr int kNarrowRows = kMmaRows;
inline constexpr int kMaxWideRows = 128;

// These are the arguments with what the host has chosen for the kernel.
struct AttentionLaunch : AttentionArguments {
  int step_keys = 0;  // a power of two
  int wide_rows = 0;  // kNarrowRows if there can be no wide tile
  int narrow_stages = 0, wide_stages = 0;
  int shared_bytes = 0;      // of dynamic shared memory
  int shared_rows = 0;       // of the step, for which `results` has room
  float4* totals = nullptr;  // Each block has a place for the total of a tile's earlier splits.
  float* results = nullptr;  // [row][query head][split][result_floats()]
  int* tickets = nullptr;
  int* sharer_arrivals = nullptr;  // for each head tile of the shared rows
  int* head_arrivals = nullptr;    // for each row, if the output is quantized
};

// A row's result is its padded values, not yet normalized, and then its SoftmaxSums. The size keeps the rows
// that a warp stores together in different banks.
__host__ __device__ inline int result_floats(const AttentionArguments& a) { return a.layout().padded[0] + 8; }

// Queries lie at the start of the dynamic shared memory. Their rows are padded by 16 bytes, so that the 8
// rows of a matrix lie in different banks.
__host__ __device__ constexpr int query_stride(int key_width) { return 2 * key_width + 16; }

__host__ __device__ inline int key_width(const AttentionArguments& a) {
  return a.latent ? a.layout().token_width() : a.layout().padded[0];
}

struct TokenRun {
  int first, count;
};

struct alignas(8) TileRow {
  int keys;            // the end of those that it sees
  std::int16_t token;  // within the tile
  std::int16_t head;
};

// A sparse row sees `picked` keys, and then the tokens from `run_start` on.
struct SparseKeys {
  int picked, run_start;
};

// This is a KV split that the block sums.
struct OwnSplit {
  int number;          // in the order of folding
  int following_step;  // the first of the block's next split, or else the end of the keys
};

// The tile's description is in shared memory, since the loop over the keys has no registers to spare.
struct Tile {
  TokenRun tokens;
  int sequence, kv_head;
  int row_count;
  KeyRange keys;         // which any row sees
  KeyRange common_keys;  // which all rows see
  SparseKeys sparse;
  int sharers;  // the blocks that take turns at the KV splits
  int first_step;
  OwnSplit splits[kKvSplits];
  TileRow rows[kMaxWideRows];  // Those from `row_count` on repeat the last.

  // The step may be the one past its split's last.
  __device__ const OwnSplit& split_of(int step) const { return splits[kv_split_of(step)]; }
  __device__ bool is_narrow() const { return row_count <= kNarrowRows; }
  // A warp has up to two matrices of rows.
  __device__ static int padded_rows(int count) {
    return count <= kNarrowRows ? kNarrowRows : round_up(count, 2 * kMmaRows);
  }

  // Returns a row's result. A block that is alone leaves it in shared memory, and sharers leave one for each
  // split in global memory.
  __device__ float* results_of(const AttentionLaunch& a, int row) const {
    if (sharers == 1) return reinterpret_cast<float*>(dynamic_shared_memory()) + row * result_floats(a);
    const int query = (tokens.first + rows[row].token) * a.query_heads() + rows[row].head;
    return a.results + query * kKvSplits * result_floats(a);
  }
};

}  // namespace moesaic::cuda
