#include "hopper/int8_gemm.h"

#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "backend/cuda/hopper/epilogue.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "device_memory.h"

namespace moesaic::cuda::hopper {
namespace {

using Behaviour = emulator::Int8Gemm;

// As with TMA, a row must be aligned, and what lies beyond a matrix reads as zero.
int dot_product(const Int8Gemm& gemm, const Group& group, int row, int column) {
  if (row >= group.rows || column >= gemm.shape.rows) return 0;
  const std::int8_t* input = gemm.input_codes(group) + row * gemm.input.stride;
  const auto* weights =
      reinterpret_cast<const std::int8_t*>(group.matrix->elements + column * gemm.shape.row_bytes());
  if ((reinterpret_cast<std::uintptr_t>(input) | reinterpret_cast<std::uintptr_t>(weights) |
       gemm.shape.columns) %
          kTmaAlignment !=
      0) {
    std::fputs("a row is misaligned for TMA\n", stderr);
    std::abort();
  }
  return std::inner_product(input, input + gemm.shape.columns, weights, 0);
}

// The accumulators of wgmma.m64n128k32 are laid out as in the PTX manual, and a tile takes two of them.
void run_tile(const Int8Gemm& gemm, const TileCoordinates& tile, bool spoil) {
  __shared__ EpilogueStorage storage;
  const Group group = gemm.groups[tile.group];
  int sums[kThreadSums];
  for (int i = 0; i < kThreadSums; ++i) {
    const int row = i / 64 * 64 + warp_index() * 16 + i / 2 % 2 * 8 + lane_index() / 4;
    const int column = i % 64 / 4 * 8 + lane_index() % 4 * 2 + i % 2;
    sums[i] =
        dot_product(gemm, group, tile.row_tile * kTileSize + row, tile.column_tile * kTileSize + column);
  }
  if (spoil) ++sums[0];
  store_tile(gemm, tile, [&](int i) { return sums[i]; }, storage);
}

template <Behaviour kBehaviour>
__global__ void plain_int8_gemm(Int8Gemm gemm) {
  const bool grouped = gemm.groups.offsets != nullptr;
  const int group = static_cast<int>(blockIdx.y);
  const int padded_rows = gemm.groups.live.count() + 1;
  if (kBehaviour == Behaviour::WritesPaddingRows) gemm.groups.live = {&padded_rows};
  if (group == 0 && blockIdx.x == 0 && threadIdx.x == 0) ++emulator::int8_gemm_runs;
  for (int row_tile = 0; row_tile * kTileSize < gemm.groups[group].rows; ++row_tile) {
    run_tile(gemm, {group, row_tile, static_cast<int>(blockIdx.x)},
             kBehaviour == (grouped ? Behaviour::WrongWhenGrouped : Behaviour::WrongWhenDense));
  }
}

template <Behaviour kBehaviour>
cudaError_t launch_plain(const Int8Gemm& gemm, cudaStream_t stream) {
  if (kBehaviour == Behaviour::Unlaunchable || emulator::owner_of(gemm.workspace) < 0)
    return cudaErrorInvalidValue;
  // A cluster has two blocks, of which the second may lie beyond the matrix.
  const int column_tiles = round_up(ceil_div(gemm.shape.rows, kTileSize), 2);
  return launch(plain_int8_gemm<kBehaviour>, dim3(column_tiles, gemm.groups.count), kWarpGroupThreads, gemm,
                stream);
}

}  // namespace

Int8GemmLauncher find_int8_gemm() {
  using enum Behaviour;
  switch (emulator::int8_gemm) {
    case Right: return launch_plain<Right>;
    case WrongWhenDense: return launch_plain<WrongWhenDense>;
    case WrongWhenGrouped: return launch_plain<WrongWhenGrouped>;
    case WritesPaddingRows: return launch_plain<WritesPaddingRows>;
    case Unlaunchable: return launch_plain<Unlaunchable>;
    case Absent: break;
  }
  return nullptr;
}

}  // namespace moesaic::cuda::hopper
