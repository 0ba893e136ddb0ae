#include <bit>

#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/matmul/matmul.h"
#include "backend/cuda/kernels/quantize.cuh"

namespace moesaic::cuda {
namespace {

constexpr int kStagingThreads = 128;

// The part is truncated, so it cannot overflow. An infinity is left for the last part.
__device__ float leading_part(float value) {
  return fabsf(value) < INFINITY ? __uint_as_float(__float_as_uint(value) & 0xFFFF0000) : 0;
}

// Each thread stages one unit.
__global__ void stage_rows(const __grid_constant__ StagingArguments a) {
  const int row = static_cast<int>(blockIdx.x);
  const int head_units = a.shape.steps() * kStepUnits;
  const int index = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
  if (row >= a.rows.count() || index >= a.heads * head_units) return;
  const int unit = index % head_units;
  const StepSpan span = a.shape.span(unit / kStepUnits);
  const int first = span.first + unit % kStepUnits * kUnitInputs;

  if (a.input.format == RowFormat::Int8) {
    const auto* from = a.input.row<Int8RowHeader>(row);
    auto* to = a.output.row<Int8RowHeader>(row);
    if (unit == 0) *to = *from;
    reinterpret_cast<uint2*>(to + 1)[unit] =
        first < span.end ? reinterpret_cast<const uint2*>(from + 1)[first / kUnitInputs] : uint2{0, 0};
    return;
  }

  const auto load = [&](int column) {
    if (a.input.format == RowFormat::Fp8) return load_fp8(a.fp8, a.input.row(row), column);
    return FloatRow(a.input, row)[index / head_units * a.shape.columns + column];
  };
  float x[kUnitInputs];
#pragma unroll
  for (int i = 0; i < kUnitInputs; ++i) x[i] = first + i < span.end ? load(first + i) : 0;
  for (int part = 0; part < a.parts; ++part) {
    float values[kUnitInputs];
#pragma unroll
    for (int i = 0; i < kUnitInputs; ++i) {
      values[i] = part == a.parts - 1 ? x[i] : leading_part(x[i]);
      x[i] -= values[i];
    }
    store_eight(RowFormat::Bf16, a.output.row(row), (part * a.heads * head_units + index) * kUnitInputs,
                values);
  }
}

bool is_minifloat(Encoding encoding) {
  return encoding == Encoding::E4M3 || encoding == Encoding::E5M2 || encoding == Encoding::E2M1;
}

// The kernels copy a row's scales for one chunk as a single aligned vector.
bool has_aligned_scales(const Fp8Layout& layout) {
  return !has_groups(layout) || (layout.width % kVectorBytes == 0 && layout.group >= kStepInputs &&
                                 std::has_single_bit(static_cast<unsigned>(layout.group)));
}

}  // namespace

int staged_parts(const TileShape& shape, int heads, const Buffer& input) {
  switch (input.format) {
    case RowFormat::Int8: return shape.is_contiguous() ? 0 : 1;
    case RowFormat::Bf16:
      return shape.is_contiguous() && (heads == 1 || shape.columns % kUnitInputs == 0) ? 0 : 1;
    case RowFormat::Fp8:
      if (shape.is_contiguous() && is_minifloat(shape.format.encoding) &&
          has_aligned_scales(input.fp8_layout()))
        return 0;
      return input.e8m0_scales ? 1 : kFloatParts;  // An E4M3 code times a power of two is a bf16.
    default: return kFloatParts;
  }
}

cudaError_t launch_staging(const StagingArguments& arguments, int rows, cudaStream_t stream) {
  const int units = arguments.heads * arguments.shape.steps() * kStepUnits;
  return launch(stage_rows, dim3(rows, ceil_div(units, kStagingThreads)), kStagingThreads, arguments, stream);
}

}  // namespace moesaic::cuda
