#include "backend/cuda/kernels/row_ops.h"

#include <utility>

#include "backend/cuda/kernels/gated_activation.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/quantize.cuh"
#include "backend/cuda/kernels/rows/caches.cuh"
#include "backend/cuda/kernels/rows/moe_sum.cuh"
#include "backend/cuda/kernels/rows/norm.cuh"
#include "backend/cuda/kernels/rows/streams.cuh"

namespace moesaic::cuda::row {
namespace {

constexpr int kMaxThreads = 1024;

// Returns the row's expert, or 0 if one setting serves all rows.
__device__ int expert_of(const DeviceRows& offsets, int row) {
  int expert = 0;
  for (int beyond = offsets.width - 1; beyond - expert > 1;) {
    const int middle = (expert + beyond) / 2;
    (offsets.row<std::int32_t>(0)[middle] <= row ? expert : beyond) = middle;
  }
  return expert;
}

__device__ void run(const Embed& o, int row) {
  const int token = *o.tokens.row<std::int32_t>(row);
  fill(o.output, row, [&](int column) {
    return load_float(
        o.element_format,
        o.elements + o.shape.offset(token, column / kUnitInputs, column % kUnitInputs * o.shape.bits / 8), 0);
  });
}

__device__ void run(const Gather& o, int row) {
  const uint4* from = o.input.row<uint4>(*o.indices.row<std::int32_t>(row));
  for_each_column(
      static_cast<int>(o.input.stride / sizeof(uint4)), [&](int i) { return from[i]; },
      [&](int i, uint4 bytes) { o.output.row<uint4>(row)[i] = bytes; });
}

__device__ void run(const Unary& o, int row) {
  const auto apply = [&](auto formula) {
    fill(o.output, row, [&](int column) { return formula(at(o.input, row, column)); });
  };
  switch (o.kind) {
    case UnaryKind::Scale: return apply([&](float x) { return x * o.parameter; });
    case UnaryKind::Sigmoid: return apply([](float x) { return sigmoid(x); });
    case UnaryKind::Silu: return apply([](float x) { return x * sigmoid(x); });
    case UnaryKind::SignedSqrt:
      return apply([&](float x) {
        return x == 0 ? 0 : copysignf(sqrtf(fabsf(x) < o.parameter ? o.parameter : fabsf(x)), x);
      });
  }
}

__device__ void run(const Binary& o, int row) {
  const int right_step = o.right.width == 1 ? 0 : 1;
  const auto apply = [&](auto formula) {
    fill(o.output, row,
         [&](int column) { return formula(at(o.left, row, column), at(o.right, row, column * right_step)); });
  };
  const auto gate_with = [&](GatedActivation activation) {
    apply([&](float gate, float up) { return activate(activation, gate, up); });
  };
  switch (o.kind) {
    case BinaryKind::Add: return apply([](float x, float y) { return x + y; });
    case BinaryKind::Multiply: return apply([](float x, float y) { return x * y; });
    case BinaryKind::SwiGlu: return gate_with(GatedActivation::swiglu());
    case BinaryKind::SwiGluOai: return gate_with(GatedActivation::swiglu_oai(o.parameter));
    case BinaryKind::SwiGluClamped: return gate_with(GatedActivation::swiglu_clamped(o.parameter));
  }
}

__device__ void run(const Slice& o, int row) {
  fill(o.output, row, [&](int column) { return at(o.input, row, o.first + column); });
}

__device__ void run(const Concat& o, int row) {
  fill(o.output, row, [&](int column) {
    return column < o.left.width ? at(o.left, row, column) : at(o.right, row, column - o.left.width);
  });
}

__device__ void run(const Permute& o, int row) {
  const std::int32_t* order = o.orders + static_cast<std::size_t>(expert_of(o.offsets, row)) * o.input.width;
  fill(o.output, row, [&](int column) { return at(o.input, row, order[column]); });
}

__device__ void run(const Quantize& o, int row) {
  const ActivationFormat format = o.formats[expert_of(o.offsets, row)];
  quantize_row<Block>(format, FloatRow(o.input, row), o.input.width, o.output.row(row));
}

__device__ void run(const RopeAngles& o, int row) {
  const int half = o.output.width / 2;
  const auto position = static_cast<float>(*o.positions.row<std::int32_t>(row) + o.offset);
  for (int j = Block::rank(); j < half; j += Block::size()) {
    float sine;
    float cosine;
    sincosf(position * o.frequencies[j], &sine, &cosine);
    put(o.output, row, j, cosine * o.factor);
    put(o.output, row, half + j, sine * o.factor);
  }
}

__device__ void run(const Rope& o, int row) {
  const int half = o.angles.width / 2;
  const int heads = o.input.width / o.head_dim;
  if (const int unrotated = o.head_dim - 2 * half; unrotated > 0 && o.output.data != o.input.data) {
    const auto column_at = [&](int i) {
      return i / unrotated * o.head_dim + i % unrotated + (i % unrotated < o.first ? 0 : 2 * half);
    };
    for_each_column(
        heads * unrotated, [&](int i) { return at(o.input, row, column_at(i)); },
        [&](int i, float value) { put(o.output, row, column_at(i), value); });
  }
  const auto column_of = [&](int pair) {
    return pair / half * o.head_dim + o.first + pair % half * (o.interleaved ? 2 : 1);
  };
  const int partner = o.interleaved ? 1 : half;
  for_each_column(
      heads * half,
      [&](int pair) {
        return rotate(o, row, pair % half, at(o.input, row, column_of(pair)),
                      at(o.input, row, column_of(pair) + partner));
      },
      [&](int pair, float2 rotated) {
        put(o.output, row, column_of(pair), rotated.x);
        put(o.output, row, column_of(pair) + partner, rotated.y);
      });
}

// This overload serves the ops that use no shared memory.
template <typename Description>
__device__ void run(const Description& o, int row, float* /*shared*/) {
  run(o, row);
}

// This is std::visit without the table of host functions.
template <std::size_t... kIndex>
__device__ void run_any(const Op& op, int row, float* shared, std::index_sequence<kIndex...>) {
  ((op.index() == kIndex ? run(*std::get_if<kIndex>(&op), row, shared) : void()), ...);
}

__global__ void __launch_bounds__(kMaxThreads) row_chain(const __grid_constant__ Chain chain) {
  __shared__ float shared[kSharedWords];
  const int row = static_cast<int>(blockIdx.x);
  if (row >= chain.rows.count()) return;
  for (int i = 0; i < chain.length; ++i) {
    if (i > 0) __syncthreads();
    run_any(chain.ops[i], row, shared, std::make_index_sequence<std::variant_size_v<Op>>{});
  }
}

}  // namespace

cudaError_t launch_chain(const Chain& chain, int rows, cudaStream_t stream) {
  // With few rows, only a row's own threads can hide the latency of memory.
  const int max_threads = rows <= 128 ? kMaxThreads : kMaxThreads / 4;
  return launch(row_chain, dim3(rows),
                std::min(round_up(ceil_div(chain.widest, kBatch), kWarpSize), max_threads), chain, stream);
}

}  // namespace moesaic::cuda::row
