#include "backend/cuda/kernels/attention/cache_write.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/rows/norm.cuh"
#include "backend/cuda/kernels/rows/qk_norm_rope.h"

namespace moesaic::cuda::row {
namespace {

constexpr int kBlockHeads = 8;

__device__ void rotate_head(const Rope& o, int row, float* head) {
  const int half = o.angles.width / 2;
  for (int pair = lane_index(); pair < half; pair += kWarpSize) {
    float& first = head[o.first + pair * (o.interleaved ? 2 : 1)];
    float& second = (&first)[o.interleaved ? 1 : half];
    const float2 rotated = rotate(o, row, pair, first, second);
    first = rounded_to(o.output.format, rotated.x);
    second = rounded_to(o.output.format, rotated.y);
  }
  __syncwarp();
}

// A warp has one head of one row. Its lanes exchange channels through shared memory.
__global__ void __launch_bounds__(kBlockHeads* kWarpSize) qk_norm_rope(const __grid_constant__ QkNormRope a) {
  __shared__ float4 heads[kBlockHeads][kNormPiece / 4];
  const int row = static_cast<int>(blockIdx.x);
  int head = static_cast<int>(blockIdx.y) * kBlockHeads + warp_index();
  int index = 0;
  while (index < a.count && head >= a.projections[index].heads) head -= a.projections[index++].heads;
  if (index == a.count || row >= a.rows.count()) return;

  const QkNormRope::Projection& p = a.projections[index];
  const int channel = lane_index() * kLaneColumns;
  const int column = head * a.head_dim + channel;
  const bool has_columns = channel < a.head_dim;
  auto* const staged = reinterpret_cast<std::byte*>(heads[warp_index()]);
  LaneColumns x = {};
  if (has_columns) load_eight(p.input.format, p.input.row(row), p.first_column + column, x);
  round_eight(p.format, x);
  if (p.norm.weight != nullptr) {
    const float factor = norm_factor(p.norm, Warp::reduce(sum_of_squares(x), Sum{}));
    if (has_columns) norm_eight(p.norm, column, factor, x);
    round_eight(p.norm.output.format, x);
  }
  store_eight(RowFormat::F32, staged, channel, x);
  __syncwarp();
  if (p.rope.angles.data != nullptr) rotate_head(p.rope, row, reinterpret_cast<float*>(staged));

  if (p.cache_part != QkNormRope::kNotCached) {
    write_cached_vector(a.write.cache, a.write.layout, *a.write.slots.row<std::int32_t>(row), head,
                        p.cache_part, {RowFormat::F32, staged});
  } else if (has_columns) {
    load_eight(RowFormat::F32, staged, channel, x);
    store_eight(p.output.format, p.output.row(row), column, x);
  }
}

}  // namespace

cudaError_t launch_qk_norm_rope(const QkNormRope& arguments, int rows, cudaStream_t stream) {
  int heads = 0;
  for (int index = 0; index < arguments.count; ++index) heads += arguments.projections[index].heads;
  return launch(qk_norm_rope, dim3(rows, ceil_div(heads, kBlockHeads)), kBlockHeads * kWarpSize, arguments,
                stream);
}

}  // namespace moesaic::cuda::row
