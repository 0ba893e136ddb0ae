#pragma once

#include <bit>
#include <numeric>

#include "backend/cuda/kernels/matmul/tiling.cuh"
#include "backend/cuda/kernels/pipeline.cuh"

// The host makes a schedule for each launch, which fits a tiling to the number of rows and to the GPU. Only
// the folds bear on a result.
namespace moesaic::cuda {

inline constexpr int kMaxGemmStages = 6;

// The steps of a row are cut into folds. A fold is summed on the tensor cores, and then scaled and added to
// an f32 total, in order. The cuts depend only on the formats and the number of inputs.
template <typename Product>
int steps_in_fold(const MatmulArguments& a) {
  if (Product::kInput == RowFormat::Int8) return a.shape.group_steps;  // as on the CPU
  // Tensor cores truncate their sums, so a float sum leaves them after each chunk even if its group goes on.
  const int steps = a.shape.groups == 1 ? kChunkSteps : std::gcd(kChunkSteps, a.shape.group_steps);
  return Product::kInput == RowFormat::Fp8 && has_groups(a.fp8) ? std::gcd(steps, a.fp8.group / kStepInputs)
                                                                : steps;
}

struct GemmSchedule {
  int tile_tokens = 0;  // for which a slice has room
  int tile_rows = 0;
  int slice_shift = 0;  // There are 2^slice_shift slices.
  int stages = 0, stage_bytes = 0;
  int row_slots = 0;  // that one strip fills; each round of the pipeline takes one for each slice
  int run_steps = 0;  // A run is a power of two of steps, within one slot and one fold.
  Divisor by_fold_steps;
  // These are 0 unless the input is FP8 in groups.
  int input_groups = 0, input_group_shift = 0;

  __host__ __device__ int slices() const { return 1 << slice_shift; }
  __host__ __device__ int rounds() const { return (row_slots + slices() - 1) >> slice_shift; }
  __device__ bool ends_fold(int step) const {
    return by_fold_steps.quotient(step + 1) != by_fold_steps.quotient(step);
  }
};

// A warp of a sliced strip leaves a record for each fold: its lanes' scales, and their terms for each tile.
constexpr int record_vectors(int tiles) { return (1 + tiles) * kWarpSize; }

struct GemmLaunch {
  GemmSchedule schedule;
  dim3 blocks;
  int shared_bytes = 0;

  int block_count() const { return static_cast<int>(blocks.x * blocks.y * blocks.z); }
};

inline int expert_count(const MatmulArguments& a) {
  return a.offsets.data != nullptr ? a.offsets.width - 1 : 0;
}

// Experts' rows are uneven, so the busy ones have about twice the mean.
inline int usual_rows(const MatmulArguments& a, int rows) {
  return expert_count(a) == 0 ? rows : std::min(rows, ceil_div(2 * rows, expert_count(a)));
}

template <typename Tiling>
GemmLaunch plan_launch(const MatmulArguments& a, int rows, int tile_tokens, int slice_shift) {
  using Product = typename Tiling::Product;
  const int fold_steps = steps_in_fold<Product>(a);
  GemmSchedule s{.tile_tokens = tile_tokens,
                 .tile_rows = tile_tokens / a.input_parts,
                 .slice_shift = slice_shift,
                 .stage_bytes = Tiling::kTokensStart + (tile_tokens << slice_shift) * Tiling::kInputStride,
                 .row_slots = a.shape.steps() / Tiling::kSteps,
                 .run_steps = std::gcd(fold_steps, Tiling::kSteps),
                 .by_fold_steps = Divisor(fold_steps)};
  if (Product::kInput == RowFormat::Fp8 && has_groups(a.fp8)) {
    s.input_groups = ceil_div(a.fp8.width, a.fp8.group);
    s.input_group_shift = std::countr_zero(static_cast<unsigned>(a.fp8.group / kStepInputs));
  }
  const int strips = a.gated ? a.shape.weight_tiles() : ceil_div(a.shape.weight_tiles(), 2);
  GemmLaunch launch{s, dim3(ceil_div(strips, kSlots >> slice_shift),
                            max_row_tiles(rows, expert_count(a), s.tile_rows), a.heads)};

  // The blocks that share a multiprocessor share its memory, unless that leaves them without a pipeline.
  constexpr int kOperandBytes = sizeof(BlockOperands);
  constexpr int kReservedBytes = 512;  // for the driver's and the static memory of each further block
  const int records = Product::kExact || slice_shift == 0 ? 0 : kSlots * Tiling::kSteps / s.run_steps;
  const int record_bytes = records * record_vectors(tile_tokens / kTileTokens) * kVectorBytes;
  int stages = 0;
  for (int resident = std::clamp(ceil_div(launch.block_count(), std::max(multiprocessor_count(), 1)), 1,
                                 Tiling::kResidentBlocks);
       resident > 0 && stages < 2; --resident)
    stages =
        (dynamic_shared_limit() / resident - kReservedBytes - kOperandBytes - record_bytes) / s.stage_bytes;
  launch.schedule.stages = std::clamp(stages, 1, std::min(kMaxGemmStages, s.rounds() + 1));
  launch.shared_bytes = kOperandBytes + std::max(launch.schedule.stages * s.stage_bytes + record_bytes,
                                                 tile_tokens * kTotalsStride * int{sizeof(float)});
  return launch;
}

// Strips are sliced until each multiprocessor has a few blocks.
template <typename Tiling>
GemmLaunch plan_few_rows(const MatmulArguments& a, int rows) {
  using Product = typename Tiling::Product;
  constexpr int kEnoughBlocks = 2;
  constexpr int kMaxSlicedTokens = 64;
  const int busy_rows = std::clamp(2 * usual_rows(a, rows), 1, std::max(rows, 1));
  const int tile_tokens =
      std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(busy_rows * a.input_parts))),
                 kTileTokens, Tiling::kTokens);
  GemmLaunch launch = plan_launch<Tiling>(a, rows, tile_tokens, 0);
  // A warp can scale only a fold that lies within its slot.
  if (!Product::kExact && Tiling::kSteps % steps_in_fold<Product>(a) != 0) return launch;
  while (launch.block_count() < kEnoughBlocks * multiprocessor_count() && launch.schedule.rounds() > 1 &&
         2 * launch.schedule.slices() <= std::min(kSlots, kMaxSlicedTokens / tile_tokens)) {
    const GemmLaunch sliced = plan_launch<Tiling>(a, rows, tile_tokens, launch.schedule.slice_shift + 1);
    if (sliced.schedule.stages < 2) break;
    launch = sliced;
  }
  return launch;
}

}  // namespace moesaic::cuda
