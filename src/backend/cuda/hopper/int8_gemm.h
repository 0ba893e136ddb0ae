#pragma once

#include <algorithm>

#include "backend/cuda/kernels/matmul/matmul.h"

// On Hopper, W8A8 matmuls run as CUTLASS's grouped GEMM. A group is a run of rows that meet one matrix: an
// expert's rows, or a band of a dense matmul's. The kernel finds its groups on the device, so it needs no
// kernel to set up its arguments, and does no work for a bucket's padding rows.
namespace moesaic::cuda::hopper {

// A tile has this many rows and outputs, and a stage of the pipeline has this many inputs.
inline constexpr int kTileSize = 128;
// Tiles are taken band by band, so that a band's inputs stay in L2 while the weights pass.
inline constexpr int kBandRows = 8 * kTileSize;
// The addresses, strides and lengths of the rows that TMA copies are multiples of this many bytes.
inline constexpr int kTmaAlignment = 16;

// Each multiprocessor keeps a TMA descriptor for the inputs and one for the weights in the workspace.
inline std::size_t workspace_bytes(int multiprocessors) { return std::size_t{2 * 128} * multiprocessors; }

struct Group {
  const TiledMatrix* matrix;
  int first_row;
  int rows;
};

struct Groups {
  int count = 0;
  const TiledMatrix* matrices = nullptr;
  const std::int32_t* offsets = nullptr;  // as in op::Groups, or null for a dense matmul
  LiveRows live;

  // The group of an absent expert has no rows.
  __host__ __device__ Group operator[](int index) const {
    if (offsets == nullptr)
      return {matrices, index * kBandRows, std::clamp(live.count() - index * kBandRows, 0, int{kBandRows})};
    const int rows = offsets[index + 1] - offsets[index];
    return {matrices + index, offsets[index], matrices[index].elements != nullptr ? rows : 0};
  }
};

struct Int8Gemm {
  Int8Gemm() = default;
  // `max_rows` is the most that the step can have. No two launches may use one workspace at the same time.
  Int8Gemm(const MatmulArguments& a, int max_rows, int multiprocessor_count, std::byte* workspace_start)
      : groups{a.offsets.data != nullptr ? a.offsets.width - 1 : ceil_div(max_rows, kBandRows), a.matrices,
               a.offsets.row<std::int32_t>(0), a.rows},
        shape(a.shape),
        input(a.input),
        output(a.output),
        multiprocessors(multiprocessor_count),
        workspace(workspace_start) {}

  __host__ __device__ const std::int8_t* input_codes(const Group& group) const {
    return input.row<std::int8_t>(group.first_row) + sizeof(Int8RowHeader);
  }

  Groups groups;
  TileShape shape;
  DeviceRows input, output;
  int multiprocessors = 0;
  std::byte* workspace = nullptr;
};

using Int8GemmLauncher = cudaError_t (*)(const Int8Gemm& gemm, cudaStream_t stream);

// Returns null unless the current GPU has compute capability 9.0 and the build has CUTLASS.
Int8GemmLauncher find_int8_gemm();

}  // namespace moesaic::cuda::hopper
