#pragma once

#include <algorithm>

#include "backend/cuda/kernels/device_rows.h"
#include "core/arithmetic.h"
#include "quant/weight_format.h"

// Weights lie on the device in the order in which the lanes of a warp feed the tensor cores, so
// a weight goes from memory to its register in one coalesced 16-byte load.
//
// A unit is 8 neighbouring inputs of a row, a step is 4 units, and a chunk is 4 steps. A weight tile is 8
// rows, and of each of its steps lane 4g + t holds unit t of row g. A matrix is stored as
// [weight tile][chunk][vector][lane][16 bytes], where a lane's vectors hold its four units of the chunk in
// order. Scales and zero points are [weight tile][group][row]. Every group of inputs starts a new step, and
// padding is zero.
namespace moesaic::cuda {

inline constexpr int kUnitInputs = 8;
inline constexpr int kStepUnits = 4;
inline constexpr int kStepInputs = kUnitInputs * kStepUnits;
inline constexpr int kChunkSteps = 4;
inline constexpr int kWeightTileRows = 8;
inline constexpr int kVectorBytes = 16;

// A span is the inputs that one step covers.
struct StepSpan {
  int group;
  int first;
  int end;  // of the group; at most `first` in a step of padding
  bool ends_group;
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
        group_reciprocal(ceil_div<std::uint32_t>(1U << 31, group_steps)),
        chunks(ceil_div(groups * group_steps, kChunkSteps)),
        scale_bytes(static_cast<int>(size_of(weights.scales))),
        zero_bytes(static_cast<int>(size_of(weights.zeros))) {}

  WeightFormat format;
  int rows = 0, columns = 0;
  int bits = 0;  // of an element, and so the bytes of a unit
  int groups = 0, group_inputs = 0, group_steps = 0;
  std::uint32_t group_reciprocal = 0;  // 2^31 / group_steps, which spares the kernels a division
  int chunks = 0;
  int scale_bytes = 0, zero_bytes = 0;

  __host__ __device__ int weight_tiles() const { return (rows + kWeightTileRows - 1) / kWeightTileRows; }
  __host__ __device__ int steps() const { return chunks * kChunkSteps; }
  __host__ __device__ std::size_t weight_tile_bytes() const {
    return static_cast<std::size_t>(steps()) * kWarpSize * bits;
  }

  __host__ __device__ StepSpan span(int step) const {
    const int group =
        std::min(static_cast<int>(std::uint64_t{group_reciprocal} * static_cast<std::uint32_t>(step) >> 31),
                 groups - 1);
    const int within = step - group * group_steps;
    return {group, group * group_inputs + within * kStepInputs, std::min((group + 1) * group_inputs, columns),
            within == group_steps - 1};
  }

  // Returns where byte `byte` of a unit lies. Units are counted along the row's steps, padding included.
  __host__ __device__ std::size_t offset(int row, int unit, int byte) const {
    const int step = unit / kStepUnits;
    const int in_lane = step * bits + byte;
    const int lane = row % kWeightTileRows * kStepUnits + unit % kStepUnits;
    return row / kWeightTileRows * weight_tile_bytes() +
           static_cast<std::size_t>(in_lane / kVectorBytes * kWarpSize + lane) * kVectorBytes +
           in_lane % kVectorBytes;
  }

  __host__ __device__ int scale_index(int row, int group) const {
    return (row / kWeightTileRows * groups + group) * kWeightTileRows + row % kWeightTileRows;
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
