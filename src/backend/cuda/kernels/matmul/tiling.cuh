#pragma once

#include <bit>
#include <numeric>

#include "backend/cuda/kernels/matmul/row_tiles.cuh"
#include "backend/cuda/kernels/pipeline.cuh"

// A tiling says how a block's warps share its outputs, and a schedule how one launch uses the tiling. Neither
// changes a result.
//
// Each stage of a block's pipeline has kSlots slots, and a slot is a few steps of one strip. With one slice
// the slots are different strips. With more, neighbouring slots are successive steps of the same strip, so
// that a small matrix still keeps every multiprocessor's loads in flight.
namespace moesaic::cuda {

inline constexpr int kSlots = 8;
inline constexpr int kSlotRows = kSlots * kStripRows;
inline constexpr int kMaxBlockTokens = 128;
inline constexpr int kMaxGemmStages = 6;

// Each warp has kStrips slots and kTiles tiles of tokens. kTokenWarps warps share those slots, and take turns
// at the block's tiles.
template <typename ProductType, int kStrips, int kTiles, int kTokenWarpCount>
struct GemmTiling {
  using Product = ProductType;
  using Total = std::conditional_t<Product::kExact, int, float>;
  static constexpr int kWarpStrips = kStrips, kWarpTiles = kTiles, kTokenWarps = kTokenWarpCount;
  static constexpr int kStripWarps = kSlots / kWarpStrips;
  static constexpr int kWarps = kStripWarps * kTokenWarps;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kTileGap = kTokenWarps * kTileTokens;  // between a warp's tiles
  static constexpr int kTokens = kWarpTiles * kTileGap;
  static constexpr bool kSliced = kStripWarps == kSlots;
  // A multiprocessor has the registers for this many blocks. Sums that are folded need twice as many.
  static constexpr int kResidentBlocks = (kSliced ? 2 : 1) + (Product::kExact ? 1 : 0);
  static constexpr int kSteps = kSliced ? kChunkSteps : kChunkSteps * 8 / Product::kInputBits;  // in a slot
  static_assert(kTokens <= kMaxBlockTokens && kMaxBlockTokens <= kThreads && kSlotRows <= kThreads);

  // A row is padded by as much as one load takes from it, so that rows lie in different banks.
  static constexpr int kWeightStep = kStepUnits * Product::Decoder::kBits;
  static constexpr int kInputStep = kStepUnits * Product::kInputBits;
  static constexpr int kWeightStride =
      kSteps * kWeightStep +
      (Product::kNative || kWeightStep > 4 * kVectorBytes ? kVectorBytes : kWeightStep);
  static constexpr int kInputStride = kSteps * kInputStep + (Product::kNative ? kVectorBytes : kInputStep);

  // A stage has the slots' weights, their scales and zero points, and then each slice's tokens. The scales of
  // an FP8 token are in its padding. A weight tile's scales for one group arrive in the aligned vectors that
  // hold them.
  static constexpr int kScaleWindow = kWeightTileRows * sizeof(float);
  static constexpr int kScalesStart = kSlotRows * kWeightStride;
  static constexpr int kTokensStart =
      kScalesStart + (Product::kExact ? 0 : kSlots * kSteps * 4 * kScaleWindow);

  __device__ static int scale_window(int slot, int step, bool zeros, int half) {
    return kScalesStart + (((slot * kSteps + step) * 2 + (zeros ? 1 : 0)) * 2 + half) * kScaleWindow;
  }
};

template <typename Product>
using FewRows = GemmTiling<Product, 1, 4, 1>;
template <typename Product>
using ManyRows = GemmTiling<Product, Product::kExact ? 4 : 2, 8, 2>;

// A block's shared memory starts with this, and its stages follow.
struct alignas(kVectorBytes) BlockOperands {
  const std::byte* inputs[kMaxBlockTokens];
  float token_scales[kMaxBlockTokens];
  float scales[kSlotRows], biases[kSlotRows];  // as in Column

  __device__ static BlockOperands& get() {
    return *reinterpret_cast<BlockOperands*>(dynamic_shared_memory());
  }
  __device__ static std::byte* end() { return dynamic_shared_memory() + sizeof(BlockOperands); }
};

// The block's totals take the stages' place, as [token][row of a slot].
inline constexpr int kTotalsStride = kSlotRows + 4;  // + 4 spreads the banks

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
  int row_slots = 0;  // that one strip fills, over all rounds
  int run_steps = 0;  // No fold ends inside a run.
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
  constexpr int kReservedBytes = 512;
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
