#include "backend/cuda/hopper/hopper_matmul.h"

#include "backend/cuda/hopper/self_check.h"
#include "backend/cuda/kernels/launch.cuh"

namespace moesaic::cuda {
namespace hopper {
namespace {

// Only exact sums may change kernels with the number of rows. TMA cannot gather rows, and a tile cannot hold
// both gate and up, so gated matmuls keep the portable kernel, which fuses their activation.
bool can_run(const MatmulArguments& a) {
  return a.input.format == RowFormat::Int8 && a.shape.format.encoding == Encoding::Int8 &&
         a.shape.groups == 1 && a.shape.zero_bytes == 0 && a.shape.columns % kTmaAlignment == 0 &&
         a.heads == 1 && !a.gated && a.source_rows.data == nullptr;
}

// A tile is not split along its inputs, so it takes half-full tiles on half the multiprocessors to gain.
bool fills_the_gpu(const MatmulArguments& a, int matrices, int rows, int multiprocessors) {
  const std::int64_t tiles = std::int64_t{ceil_div(rows, kTileSize)} * ceil_div(a.shape.rows, kTileSize);
  return rows / matrices >= kTileSize / 2 && 2 * tiles >= multiprocessors;
}

}  // namespace
}  // namespace hopper

Launch with_hopper_kernels(Binder& binder, const MatmulArguments& arguments, const Rows& rows,
                           std::span<const Weight> weights, Launch portable) {
  const int multiprocessors = multiprocessor_count();
  const auto gains = [=, matrices = static_cast<int>(weights.size())](const RowCounts& max_rows) {
    return hopper::fills_the_gpu(arguments, matrices, rows.count(max_rows), multiprocessors);
  };
  if (!hopper::can_run(arguments) || !gains(binder.plan.capacity)) return portable;
  const hopper::Int8GemmLauncher launch_gemm = hopper::checked_int8_gemm();
  if (launch_gemm == nullptr) return portable;

  std::byte* const workspace =
      binder.constant(std::vector<std::byte>(hopper::workspace_bytes(multiprocessors)));
  return [=, portable = std::move(portable)](const RowCounts& max_rows, cudaStream_t stream) {
    if (!gains(max_rows)) return portable(max_rows, stream);
    return launch_gemm({arguments, rows.count(max_rows), multiprocessors, workspace}, stream);
  };
}

}  // namespace moesaic::cuda
