#pragma once

#include <algorithm>

#include "backend/cuda/kernels/device_rows.h"
#include "core/arithmetic.h"
#include "quant/weight_format.h"

// Weights lie on the device row by row, with their inputs in order, so that any GEMM can read them.
//
// A unit is 8 neighbouring inputs of a row, a step is 4 units, and a chunk is 4 steps. Every group of inputs
// starts a new step, and a row is whole chunks. A weight tile is 8 rows, and a matrix is whole weight tiles.
// Padding is zero. Scales and zero points are [weight tile][group][row], and those of a weight tile start on
// a 16-byte boundary. So scales per channel of 16 or 32 bits are a plain array by row, as biases are.
namespace moesaic::cuda {

inline constexpr int kUnitInputs = 8;
inline constexpr int kStepUnits = 4;
inline constexpr int kStepInputs = kUnitInputs * kStepUnits;
inline constexpr int kChunkSteps = 4;
inline constexpr int kWeightTileRows = 8;
inline constexpr int kVectorBytes = 16;

// A divisor spares the kernels a division. The quotient is exact while dividend * divisor < 2^31.
class Divisor {
 public:
  explicit Divisor(int divisor = 1) : reciprocal_(ceil_div<std::uint32_t>(1U << 31, divisor)) {}

  __host__ __device__ int quotient(int dividend) const {
    return static_cast<int>(std::uint64_t{reciprocal_} * static_cast<std::uint32_t>(dividend) >> 31);
  }

 private:
  std::uint32_t reciprocal_;
};

// A span is the inputs that one step covers.
struct StepSpan {
  int first;
  int end;  // of the group; at most `first` in a step of padding
};

struct TileShape {
  TileShape() = default;
  TileShape(const WeightFormat& weights, int row_count, int column_count)
      : format(weights),
        rows(row_count),
        columns(column_count),
        bits(bits_of(weights.encoding)),
        groups(weights.group_count(column_count)),
        group_inputs(groups == 1 ? column_count : weights.group),
        group_steps(ceil_div(group_inputs, kStepInputs)),
        by_group_steps(group_steps),
        chunks(ceil_div(groups * group_steps, kChunkSteps)),
        scale_bytes(static_cast<int>(size_of(weights.scales))),
        zero_bytes(static_cast<int>(size_of(weights.zeros))) {}

  WeightFormat format;
  int rows = 0, columns = 0;
  int bits = 0;  // of an element, and so the bytes of a unit
  int groups = 0, group_inputs = 0, group_steps = 0;
  Divisor by_group_steps;
  int chunks = 0;
  int scale_bytes = 0, zero_bytes = 0;

  __host__ __device__ int weight_tiles() const { return (rows + kWeightTileRows - 1) / kWeightTileRows; }
  __host__ __device__ int steps() const { return chunks * kChunkSteps; }
  __host__ __device__ std::size_t row_bytes() const {
    return static_cast<std::size_t>(steps()) * kStepUnits * bits;
  }
  __host__ __device__ std::size_t weight_tile_bytes() const { return kWeightTileRows * row_bytes(); }
  // This is false if there is padding between the groups.
  bool is_contiguous() const { return groups == 1 || group_inputs % kStepInputs == 0; }

  // The steps that pad a row count as its last group's.
  __host__ __device__ int group_of(int step) const {
    return std::min(by_group_steps.quotient(step), groups - 1);
  }

  __host__ __device__ StepSpan span(int step) const {
    const int group = group_of(step);
    return {group * group_inputs + (step - group * group_steps) * kStepInputs,
            std::min((group + 1) * group_inputs, columns)};
  }

  // Returns where byte `byte` of a unit lies. Units are counted along the row's steps, padding included.
  __host__ __device__ std::size_t offset(int row, int unit, int byte) const {
    return row * row_bytes() + static_cast<std::size_t>(unit) * bits + byte;
  }

  // These two serve scales and zero points alike, which take `bytes` each.
  __host__ __device__ int tile_scale_bytes(int bytes) const {
    return round_up(groups * kWeightTileRows * bytes, int{kVectorBytes});
  }
  __host__ __device__ int scale_offset(int row, int group, int bytes) const {
    return row / kWeightTileRows * tile_scale_bytes(bytes) +
           (group * kWeightTileRows + row % kWeightTileRows) * bytes;
  }
};

// A pointer is null if the weight has no such values.
struct TiledMatrix {
  std::byte* elements = nullptr;
  std::byte* scales = nullptr;
  std::byte* zeros = nullptr;
  float* bias = nullptr;
};

}  // namespace moesaic::cuda
