#pragma once

#include "backend/cuda/hopper/int8_gemm.h"
#include "backend/cuda/kernels/matmul/row_tiles.cuh"

// The epilogue turns a tile's sums into outputs with the portable kernels' own arithmetic. It uses nothing of
// CUTLASS or of Hopper, so the emulator can run it.
namespace moesaic::cuda::hopper {

inline constexpr int kWarpGroupWarps = 4;
inline constexpr int kWarpGroupThreads = kWarpGroupWarps * kWarpSize;
inline constexpr int kThreadSums = kTileSize * kTileSize / kWarpGroupThreads;

// A warp holds four slabs of a tile, each of 8 whole rows. Of every 8 neighbouring columns (an octet) of a
// slab, lane 4g + t holds columns 2t and 2t + 1 of row g.
inline constexpr int kSlabs = 4;
inline constexpr int kSlabRows = 8;
inline constexpr int kOctetColumns = 8;
inline constexpr int kOctets = kTileSize / kOctetColumns;

__host__ __device__ constexpr int first_row_of_slab(int warp, int slab) {
  return slab / 2 * (kTileSize / 2) + (2 * warp + slab % 2) * kSlabRows;
}

// Returns the first of the two accumulators in which wgmma leaves a lane's part of an octet.
__host__ __device__ constexpr int first_sum_of(int slab, int octet) {
  return slab / 2 * (kThreadSums / 2) + 4 * octet + 2 * (slab % 2);
}

// A warp transposes each slab here, so that a lane stores a whole octet. An octet's halves lie apart and are
// padded, which keeps both the writes and the reads free of bank conflicts.
struct EpilogueStorage {
  int4 slabs[kWarpGroupWarps][kSlabRows][2][kOctets + 1];
};

struct TileCoordinates {
  int group, row_tile, column_tile;
};

// All threads of a warpgroup call this. `sums(i)` is a thread's accumulator number i. The tile may lie partly
// or wholly beyond the matrix.
template <typename Sums>
__device__ void store_tile(const Int8Gemm& gemm, const TileCoordinates& tile, const Sums& sums,
                           EpilogueStorage& storage) {
  const Group group = gemm.groups[tile.group];
  const int first_row = group.first_row + tile.row_tile * kTileSize;
  const int rows = group.rows - tile.row_tile * kTileSize;
  const int warp = warp_index() % kWarpGroupWarps;
  const int lane = lane_index();

  // Each lane fetches the scale of one of the warp's rows.
  const int scaled_row = std::min(first_row_of_slab(warp, lane / kSlabRows) + lane % kSlabRows, rows - 1);
  const float lane_scale = gemm.input.row<Int8RowHeader>(first_row + scaled_row)->scale;
  const int first_column = tile.column_tile * kTileSize + lane % kOctets * kOctetColumns;
  const TiledMatrix matrix = *group.matrix;
  Column<int> columns[kOctetColumns];
#pragma unroll
  for (int i = 0; i < kOctetColumns; ++i)
    columns[i] = {gemm.shape, matrix, std::min(first_column + i, gemm.shape.rows - 1)};

  auto& staged = storage.slabs[warp];
#pragma unroll
  for (int slab = 0; slab < kSlabs; ++slab) {
    int2* const pairs = reinterpret_cast<int2*>(staged[lane / 4][lane % 4 / 2]) + lane % 2;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet)
      pairs[2 * octet] = {sums(first_sum_of(slab, octet)), sums(first_sum_of(slab, octet) + 1)};
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < kSlabRows * kOctets / kWarpSize; ++pass) {
      const int in_slab = pass * (kWarpSize / kOctets) + lane / kOctets;
      const int row = first_row_of_slab(warp, slab) + in_slab;
      const float token_scale = __shfl_sync(kAllLanes, lane_scale, slab * kSlabRows + in_slab);
      const int4 low = staged[in_slab][0][lane % kOctets];
      const int4 high = staged[in_slab][1][lane % kOctets];
      const int totals[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      float values[kOctetColumns];
#pragma unroll
      for (int i = 0; i < kOctetColumns; ++i) values[i] = columns[i](totals[i], token_scale);
      if (row < rows && first_column < gemm.shape.rows)
        store_eight(gemm.output.format, gemm.output.row(first_row + row), first_column, values);
    }
    __syncwarp();
  }
}

}  // namespace moesaic::cuda::hopper
