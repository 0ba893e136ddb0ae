#include "backend/cuda/hopper/int8_gemm.h"

// CUTLASS's headers compile only in this order.
// clang-format off
#include <cute/tensor.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/sm90_gemm_array_tma_warpspecialized_pingpong.hpp>
#include <cutlass/device_kernel.h>
// clang-format on

#include "backend/cuda/hopper/epilogue.cuh"
#include "backend/cuda/kernels/launch.cuh"

// This is CUTLASS's persistent ping-pong kernel: a warp feeds a pipeline by TMA, and two warpgroups take
// turns at wgmma and at the epilogue. The three classes below tell it where the groups are and what to store.
namespace moesaic::cuda::hopper {
namespace {

using GemmTile = cute::Shape<cute::Int<kTileSize>, cute::Int<kTileSize>, cute::Int<kTileSize>>;
// The two blocks of a cluster share their inputs. Sharing weights would pad each expert to two row tiles.
constexpr int kClusterBlocks = 2;
using Cluster = cute::Shape<cute::_1, cute::Int<kClusterBlocks>, cute::_1>;
constexpr int kStages = 6;
constexpr int kMaxSharedBytes = 227 << 10;

// This takes the place of cutlass::gemm::GroupProblemShape, which reads the sizes from an array.
struct ProblemShape {
  using UnderlyingProblemShape = cute::Shape<int, int, int>;

  __host__ __device__ int groups() const { return all.count; }
  __host__ __device__ UnderlyingProblemShape get_problem_shape(int group) const {
    return {all[group].rows, outputs, inputs};
  }
  __host__ __device__ bool is_host_problem_shape_available() const { return false; }
  __host__ __device__ UnderlyingProblemShape get_host_problem_shape(int /*group*/) const { return {}; }

  Groups all;
  int outputs = 0, inputs = 0;
};

using ArrayMainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, std::int8_t, cutlass::layout::RowMajor*,
    kTmaAlignment, std::int8_t, cutlass::layout::ColumnMajor*, kTmaAlignment, std::int32_t, GemmTile, Cluster,
    cutlass::gemm::collective::StageCount<kStages>,
    cutlass::gemm::KernelPtrArrayTmaWarpSpecializedPingpong>::CollectiveOp;

// CUTLASS's main loop reads each group's addresses and strides from arrays. This one works them out when it
// comes to a group, and passes them on as arrays of one.
struct Mainloop : ArrayMainloop {
  struct Arguments : ArrayMainloop::Arguments {
    Int8Gemm gemm;
  };
  struct Params : ArrayMainloop::Params {
    Int8Gemm gemm;
  };

  static Params to_underlying_arguments(const ProblemShape& shape, const Arguments& arguments,
                                        void* workspace) {
    return {ArrayMainloop::to_underlying_arguments(shape, arguments, workspace), arguments.gemm};
  }

  template <typename TensorMaps, typename Shape>
  CUTLASS_DEVICE void tensormaps_perform_update(TensorMapStorage& storage, const Params& params,
                                                const TensorMaps& maps, Shape shape, int index) {
    const Int8Gemm& gemm = params.gemm;
    const Group group = gemm.groups[index];
    const auto* inputs = reinterpret_cast<const InternalElementA*>(gemm.input_codes(group));
    const auto* weights = reinterpret_cast<const InternalElementB*>(group.matrix->elements);
    InternalStrideA input_stride{static_cast<std::int64_t>(gemm.input.stride), {}, {}};
    InternalStrideB weight_stride{static_cast<std::int64_t>(gemm.shape.row_bytes()), {}, {}};
    ArrayMainloop::Params one = params;
    one.ptr_A = &inputs;
    one.dA = &input_stride;
    one.ptr_B = &weights;
    one.dB = &weight_stride;
    ArrayMainloop::tensormaps_perform_update(storage, one, maps, shape, 0);
  }
};

// Returns whether the accumulators lie where store_tile() looks for them.
constexpr bool epilogue_knows_the_accumulators() {
  constexpr auto kLayout = Mainloop::TiledMma{}.get_layoutC_TV();  // of one wgmma, which has half the rows
  constexpr int kHalfRows = kTileSize / 2;
  constexpr int kHalfSums = kThreadSums / 2;
  if (cute::size(kLayout) != kHalfRows * kTileSize) return false;
  for (const int thread : {0, 1, 2, 4, 8, 16, 32, 64, 127}) {
    for (int slab = 0; slab < kSlabs; ++slab) {
      for (int column = 0; column < 2 * kOctets; ++column) {
        const int sum = first_sum_of(slab, column / 2) + column % 2;
        const int at = kLayout(thread, sum % kHalfSums);
        if (sum / kHalfSums * kHalfRows + at % kHalfRows !=
                first_row_of_slab(thread / kWarpSize, slab) + thread % kWarpSize / 4 ||
            at / kHalfRows != column / 2 * kOctetColumns + thread % 4 * 2 + column % 2)
          return false;
      }
    }
  }
  return true;
}
static_assert(epilogue_knows_the_accumulators());

// This gives store_tile() the interface of a CUTLASS epilogue that has no TMA of its own. The kernel lets
// only one warpgroup into the epilogue at a time, so both use one storage.
struct Epilogue {
  using DispatchPolicy = cutlass::epilogue::PtrArrayNoSmemWarpSpecialized;
  using SharedStorage = EpilogueStorage;
  using Arguments = Int8Gemm;
  using Params = Int8Gemm;
  // The kernel names these, and does not use them.
  using ElementC = void;
  using ElementD = void;
  using StrideC = Mainloop::StrideA;
  using StrideD = StrideC;
  using InternalStrideC = Mainloop::InternalStrideA;
  using InternalStrideD = InternalStrideC;

  static Params to_underlying_arguments(const ProblemShape&, const Arguments& gemm, void*) { return gemm; }
  static std::size_t get_workspace_size(const ProblemShape&, const Arguments&, int) { return 0; }
  static bool can_implement(const ProblemShape&, const Arguments&) { return true; }

  __host__ __device__ explicit Epilogue(const Params& params) : gemm(params) {}

  template <typename Shape, typename Coordinates, typename Sums, typename Residue>
  CUTLASS_DEVICE void operator()(Shape, GemmTile, Coordinates at, const Sums& sums, Mainloop::TiledMma,
                                 Residue, int /*thread*/, char* storage) const {
    store_tile(gemm, {cute::get<3>(at), cute::get<0>(at), cute::get<1>(at)}, sums,
               *reinterpret_cast<EpilogueStorage*>(storage));
  }

  const Int8Gemm& gemm;
};

using Kernel = cutlass::gemm::kernel::GemmUniversal<
    ProblemShape, Mainloop, cutlass::epilogue::collective::detail::Sm90TmaWarpSpecializedAdapter<Epilogue>>;
static_assert(Kernel::SharedStorageSize <= kMaxSharedBytes);

cudaError_t launch_int8_gemm(const Int8Gemm& gemm, cudaStream_t stream) {
  Kernel::Arguments arguments{.mode = cutlass::gemm::GemmUniversalMode::kGrouped,
                              .problem_shape = {gemm.groups, gemm.shape.rows, gemm.shape.columns},
                              .epilogue = gemm};
  // The descriptors start with these addresses, which must be the device's and are never read.
  arguments.mainloop.ptr_A = arguments.mainloop.ptr_B = reinterpret_cast<const std::int8_t**>(gemm.workspace);
  arguments.mainloop.gemm = gemm;
  arguments.hw_info.sm_count = gemm.multiprocessors;
  if (!Kernel::can_implement(arguments) ||
      Kernel::get_workspace_size(arguments) > workspace_bytes(gemm.multiprocessors))
    return cudaErrorNotSupported;

  const Kernel::Params params = Kernel::to_underlying_arguments(arguments, gemm.workspace);
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {1, kClusterBlocks, 1};
  const cudaLaunchConfig_t config{.gridDim = Kernel::get_grid_shape(params),
                                  .blockDim = Kernel::get_block_shape(),
                                  .dynamicSmemBytes = Kernel::SharedStorageSize,
                                  .stream = stream,
                                  .attrs = &cluster,
                                  .numAttrs = 1};
  const auto kernel = cutlass::device_kernel<Kernel>;
  const cudaError_t status =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Kernel::SharedStorageSize);
  return status != cudaSuccess ? status : cudaLaunchKernelEx(&config, kernel, params);
}

}  // namespace

Int8GemmLauncher find_int8_gemm() {
  const bool is_hopper = device_attribute(cudaDevAttrComputeCapabilityMajor) == 9 &&
                         device_attribute(cudaDevAttrComputeCapabilityMinor) == 0;
  return is_hopper ? launch_int8_gemm : nullptr;
}

}  // namespace moesaic::cuda::hopper
