#include "backend/cuda/kernels/matmul/streaming_matmul.cuh"
#include "backend/cuda/kernels/quantize.cuh"

namespace moesaic::cuda {
namespace {

constexpr int kSplitThreads = 128;

// The part is truncated, so it cannot overflow. An infinity is left for the last part, which meets only a
// weight's first.
__device__ float leading_part(float value) {
  return fabsf(value) < INFINITY ? __uint_as_float(__float_as_uint(value) & 0xFFFF0000) : 0;
}

// Each thread splits one unit.
__global__ void split_rows(const __grid_constant__ SplitArguments a) {
  const int row = static_cast<int>(blockIdx.x);
  const int head_units = a.shape.steps() * kStepUnits;
  const int index = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x);
  if (row >= a.rows.count() || index >= a.heads * head_units) return;
  const int head = index / head_units;
  const int unit = index % head_units;
  const StepSpan span = a.shape.span(unit / kStepUnits);
  const int first = span.first + unit % kStepUnits * kUnitInputs;

  const auto load = [&](int column) {
    if (a.input.format == RowFormat::Fp8) return load_fp8(a.fp8, a.input.row(row), column);
    return a.input.row<float>(row)[head * a.shape.columns + column];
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
    a.output.row<uint4>(row)[(head * a.parts + part) * head_units + unit] = {
        to_bf16_pair(values[0], values[1]), to_bf16_pair(values[2], values[3]),
        to_bf16_pair(values[4], values[5]), to_bf16_pair(values[6], values[7])};
  }
}

}  // namespace

// An E4M3 code times a power of two is a bf16.
int bf16_parts_for(const ActivationFormat& format) {
  return format.scaling == ActivationFormat::Scaling::Mx ? 1 : kFloatParts;
}

cudaError_t launch_split(const SplitArguments& arguments, int rows, cudaStream_t stream) {
  const int units = arguments.heads * arguments.shape.steps() * kStepUnits;
  return launch(split_rows, dim3(rows, ceil_div(units, kSplitThreads)), kSplitThreads, arguments, stream);
}

cudaError_t launch_float_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream) {
  const auto with = [&]<typename Decoder>(Decoder) {
    return launch_streaming<FloatProduct<Decoder>>(arguments, rows, stream);
  };
  switch (arguments.shape.format.encoding) {
    case Encoding::F32: return with(F32Decoder{});
    case Encoding::Bf16: return with(Bf16Decoder{});
    case Encoding::F16: return with(F16Decoder{});
    case Encoding::Int8: return with(Int8Decoder{});
    case Encoding::Int4: return with(Int4Decoder{});
    case Encoding::E4M3: return with(MinifloatDecoder<4, 3>{});
    case Encoding::E5M2: return with(MinifloatDecoder<5, 2>{});
    case Encoding::E2M1: return with(MinifloatDecoder<2, 1>{});
  }
  return cudaErrorInvalidValue;
}

}  // namespace moesaic::cuda
