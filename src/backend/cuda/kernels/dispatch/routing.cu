#include "backend/cuda/kernels/dispatch/route.cuh"
#include "backend/cuda/kernels/dispatch/sort_pairs.cuh"
#include "backend/cuda/kernels/launch.cuh"

namespace moesaic::cuda {
namespace {

constexpr int kRoutingThreads = 256;

__device__ void group_by_expert(const GroupingArguments& a, int rows, int* shared) {
  const int top_k = a.experts.width;
  const int experts = a.offsets.width - 1;
  auto* const offsets = a.offsets.row<std::int32_t>(0);
  sort_pairs(
      rows * top_k, experts, offsets, shared,
      [&](int pair) { return a.experts.row<std::int32_t>(pair / top_k)[pair % top_k]; },
      [&](int pair, int sorted) {
        *a.source_rows.row<std::int32_t>(sorted) = pair / top_k;
        a.pair_rows.row<std::int32_t>(pair / top_k)[pair % top_k] = sorted;
      });
  // The addition is atomic only so that the thread need not wait for the old count.
  for (int expert = Block::rank(); expert < experts; expert += Block::size()) {
    if (const int count = offsets[expert + 1] - offsets[expert]; count > 0)
      atomicAdd(a.load.row<unsigned long long>(0) + expert, static_cast<unsigned long long>(count));
  }
}

// Each block routes a token, and the last to finish sorts all pairs.
__global__ void __launch_bounds__(kRoutingThreads) routing(const __grid_constant__ RoutingArguments a) {
  __shared__ std::uint32_t shared[kRoutingWords];
  const int row = static_cast<int>(blockIdx.x);
  const int rows = a.rows.count();
  const bool routes = a.route.logits.data != nullptr;
  const int blocks = routes ? std::max(rows, 1) : 1;  // A step without rows needs its offsets too.
  if (row >= blocks) return;
  if (routes && row < rows) route(a.route, row, shared);
  if (a.grouping.offsets.data == nullptr || !Block::is_last_of(blocks, a.arrivals)) return;
  group_by_expert(a.grouping, rows, reinterpret_cast<int*>(shared));
}

}  // namespace

cudaError_t launch_routing(const RoutingArguments& arguments, int rows, cudaStream_t stream) {
  return launch(routing, dim3(arguments.route.logits.data != nullptr ? rows : 1), kRoutingThreads, arguments,
                stream);
}

}  // namespace moesaic::cuda
