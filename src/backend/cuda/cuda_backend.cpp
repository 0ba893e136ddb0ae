#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "backend/cuda/execution/cuda_executable.h"
#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/passes/passes.h"

namespace moesaic::cuda {
namespace {

// An allowance for graphs, constants and the kernels' own code.
constexpr std::size_t kOverheadBytes = std::size_t{512} << 20;

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, int threads, LaunchMode mode, FloatType activations)
      : device_(device),
        properties_(open_device(device)),
        threads_(threads),
        mode_(mode),
        activations_(activations) {}

  std::string name() const override { return std::string("CUDA (") + properties_.name + ")"; }
  FloatType activation_type() const override { return activations_; }
  bool rounds_attention() const override { return true; }
  // Ampere and Hopper widen the codes to f16 first. Ada's FP8 tensor cores keep 14 bits of each term of a
  // sum, which leaves them after 128 terms.
  double fp8_sum_error() const override {
    const int capability = 10 * properties_.major + properties_.minor;
    return capability == 89 || capability >= 100 ? 0x1p-8 : 0;
  }

  // The weights have to be copied in any case, so they are tiled on the way whatever layout is asked for.
  CompiledProgram compile(Program program, const RowCounts& capacity,
                          const CompileOptions& options) override {
    run_passes(program, activations_, options);
    Plan plan = plan_on_device(program, capacity);
    CompiledProgram compiled{.program = program,
                             .fused = options.fuse,
                             .buffer_bytes = plan.bytes,
                             .device_memory = memory_for(plan, options)};
    compiled.load = [program = std::move(program), plan = std::move(plan),
                     settings = LoadSettings{device_, threads_, mode_, options}]() mutable {
      use_device(settings.device);
      return std::make_unique<CudaExecutable>(program, std::move(plan), settings);
    };
    return compiled;
  }

 private:
  DeviceMemory memory_for(const Plan& plan, const CompileOptions& options) const {
    DeviceMemory memory{.weight_bytes = DeviceWeights::bytes_for(plan, options.absent_weights),
                        .working_bytes = plan.bytes + scratch_bytes(plan) + kOverheadBytes};
    use_device(device_);
    check(cudaMemGetInfo(&memory.free_bytes, &memory.total_bytes), "measuring its memory");
    return memory;
  }

  const int device_;
  const cudaDeviceProp properties_;
  const int threads_;
  const LaunchMode mode_;
  const FloatType activations_;
};

}  // namespace

constinit const Device kDevice{.name = "cuda",
                               .lm_head_rows = 1024,
                               .count = device_count,
                               .make_backend =
                                   [](const BackendOptions& options) {
                                     return make_backend(
                                         options.threads, options.launch_mode, options.index,
                                         options.round_matmul_inputs ? FloatType::Bf16 : FloatType::F32);
                                   },
                               .make_link =
                                   [](int index, bool between_nodes) {
                                     // NCCL's ports check no secret, so they stay on loopback unless another
                                     // node has to reach them.
                                     if (!between_nodes) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
                                     return make_link(index);
                                   }};

int device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::unique_ptr<Backend> make_backend(int threads, LaunchMode mode, int device, FloatType activations) {
  return std::make_unique<CudaBackend>(device, threads, mode, activations);
}

double measure_read_bandwidth() {
  constexpr std::size_t kBytes = std::size_t{4} << 30;
  constexpr int kTries = 10;
  open_device(0);
  const DeviceBlock memory = allocate_on_device(kBytes);
  check(cudaMemset(memory.get(), 0x5A, kBytes), "measuring its bandwidth");
  double min_seconds = INFINITY;
  for (int i = 0; i < kTries; ++i) {
    check(cudaDeviceSynchronize(), "measuring its bandwidth");
    const auto start = std::chrono::steady_clock::now();
    check(launch_read(memory.get(), kBytes, nullptr), "measuring its bandwidth");
    check(cudaDeviceSynchronize(), "measuring its bandwidth");
    min_seconds = std::min(min_seconds,
                           std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return kBytes / min_seconds;
}

}  // namespace moesaic::cuda
