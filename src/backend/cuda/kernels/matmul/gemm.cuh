#pragma once

#include "backend/cuda/kernels/matmul/epilogue.cuh"
#include "backend/cuda/kernels/matmul/warp_sums.cuh"

// One kernel serves every matmul: dense, grouped or per head. Weights and tokens pass through a pipeline in
// shared memory. With few rows it is bound by memory, and with many by the tensor cores. Both tilings give
// the tensor cores the same operands and fold their sums in the same order, so they give the same bits.
namespace moesaic::cuda {

struct GemmArguments {
  MatmulArguments a;
  GemmSchedule schedule;
};

// Leaves the block's totals in shared memory. A full, a half and a quarter row tile each have their own loop,
// since a branch between tiles of tokens would keep their loads from starting early.
template <typename Tiling, int kTiles = Tiling::kWarpTiles>
__device__ void sum_tiles(const MatmulArguments& a, const GemmSchedule& s, int tokens, Pipeline& pipeline,
                          const StageLoader<Tiling>& load) {
  if constexpr (4 * kTiles > Tiling::kWarpTiles) {
    if (2 * tokens <= kTiles * Tiling::kTileGap)
      return sum_tiles<Tiling, kTiles / 2>(a, s, tokens, pipeline, load);
  }
  WarpSums<Tiling, kTiles> sums(a, s);
#pragma unroll 1
  for (int round = 0; round < s.rounds(); ++round)
    sums.add_stage(round, BlockOperands::end() + pipeline.next<kMaxGemmStages>(load) * s.stage_bytes);
  __syncthreads();
  sums.store_totals();
}

template <typename Tiling>
__global__ void __launch_bounds__(Tiling::kThreads, Tiling::kResidentBlocks)
    gemm(const __grid_constant__ GemmArguments arguments) {
  const MatmulArguments& a = arguments.a;
  const GemmSchedule& s = arguments.schedule;
  const RowTile tile = find_row_tile(a, s.tile_rows);
  if (tile.count <= 0) return;

  BlockOperands& operands = BlockOperands::get();
  const int rank = Block::rank();
  const bool has_token = rank < tile.count * a.input_parts;
  const StageLoader<Tiling> load(a, s, tile);
  if (has_token) {
    const int column = (rank % a.input_parts * a.heads + static_cast<int>(blockIdx.z)) * a.input_columns;
    operands.inputs[rank] =
        input_row(a, tile, rank / a.input_parts) + column * (Tiling::Product::kInputBits / 8);
  }
  Pipeline pipeline(s.stages, s.rounds(), load);

  // These loads are in flight with the first stages.
  const float token_scale = has_token ? token_scale_of(a, operands.inputs[rank]) : 0;
  if (rank < kSlotRows) {
    const WeightTile own =
        weight_tile_of(a, tile, strip_of<Tiling>(a, s, rank / kStripRows), rank / kWeightTileRows % 2);
    const Column<typename Tiling::Total> column(a.shape, own.matrix,
                                                own.index * kWeightTileRows + rank % kWeightTileRows);
    operands.scales[rank] = column.scale;
    operands.biases[rank] = column.bias;
  }
  if (rank < kMaxBlockTokens) operands.token_scales[rank] = token_scale;

  sum_tiles<Tiling>(a, s, tile.count * a.input_parts, pipeline, load);
  __syncthreads();
  write_outputs<typename Tiling::Total>(a, tile, slice_shift_of<Tiling>(s));
}

template <typename Tiling>
cudaError_t launch_planned(const MatmulArguments& a, const GemmLaunch& planned, cudaStream_t stream) {
  return launch_pipelined(gemm<Tiling>, planned.blocks, Tiling::kThreads, GemmArguments{a, planned.schedule},
                          stream, planned.shared_bytes);
}

// A dense matrix may be larger than L2. If the blocks of 8 row tiles run together, they read it only once.
template <typename Tiling>
cudaError_t launch_in_bands(MatmulArguments a, GemmLaunch planned, cudaStream_t stream) {
  constexpr unsigned kBandTiles = 8;
  const unsigned band =
      expert_count(a) == 0 ? std::clamp(std::bit_floor(planned.blocks.y), 1U, kBandTiles) : 1;
  a.band_shift = std::countr_zero(band);
  planned.blocks.x *= band;
  planned.blocks.y = ceil_div(planned.blocks.y, band);
  return launch_planned<Tiling>(a, planned, stream);
}

template <typename Product>
cudaError_t launch_gemm(const MatmulArguments& a, int rows, cudaStream_t stream) {
  using Few = FewRows<Product>;
  using Many = ManyRows<Product>;
  static_assert(Many::kTokens / kFloatParts >= kBusyTileRows);
  // A few large blocks would leave most of the GPU idle.
  const GemmLaunch large = plan_launch<Many>(a, rows, Many::kTokens, 0);
  if (usual_rows(a, rows) * a.input_parts > Few::kTokens && 2 * large.block_count() >= multiprocessor_count())
    return launch_in_bands<Many>(a, large, stream);
  return launch_planned<Few>(a, plan_few_rows<Few>(a, rows), stream);
}

}  // namespace moesaic::cuda
