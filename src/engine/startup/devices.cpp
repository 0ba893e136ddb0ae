#include "engine/startup/devices.h"

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "core/log.h"
#include "core/machine.h"
#include "engine/startup/sizing.h"
#include "program/passes/split_backend.h"

namespace moesaic {
namespace {

// NCCL cannot encrypt.
bool may_use_nccl(const ParallelOptions& options) { return !options.shares_the_model() || !options.encrypt; }

}  // namespace

int thread_count(const EngineOptions& options) {
  const int threads = options.threads.value_or(std::min(this_machine().cores, kMaxThreads));
  if (threads < 1 || threads > kMaxThreads) fail("--threads {}: expected 1 to {}", threads, kMaxThreads);
  return threads;
}

int gpu_count(const EngineOptions& options) {
  return options.device == Device::Cpu ? 0 : cuda::device_count();
}

std::unique_ptr<Backend> make_backend(const EngineOptions& options, const RankAffinity& affinity) {
  const ThreadBinding binding(affinity.hardware_threads);  // which the back end's threads inherit
  const LaunchMode dispatch = options.enforce_eager ? LaunchMode::Eager : LaunchMode::Replay;
  const auto on_cpu = [&]() -> std::unique_ptr<Backend> {
    if (options.isa == "reference") return make_reference_backend();
    return std::make_unique<cpu::CpuBackend>(cpu::find_instruction_set(options.isa), affinity.threads,
                                             dispatch);
  };
  if (options.device == Device::Cpu) return on_cpu();
  std::unique_ptr<Backend> gpu = cuda::make_backend(affinity.threads, dispatch, affinity.gpu);
  return options.cpu_moe ? make_split_backend(std::move(gpu), on_cpu()) : std::move(gpu);
}

std::unique_ptr<comm::DeviceLink> make_link(const EngineOptions& options, const RankAffinity& affinity) {
  if (options.device == Device::Cpu || !may_use_nccl(options.parallel)) return nullptr;
  // NCCL's ports check no secret, so they stay on loopback unless another node has to reach them.
  if (!options.parallel.shares_the_model()) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  return cuda::make_link(affinity.gpu);
}

void report_device_flags(const EngineOptions& options) {
  if (options.device == Device::Cpu && options.cpu_moe)
    log::warning("--cpu-moe has no effect: without --device cuda, everything runs on the CPU");
  if (options.device != Device::Cpu && !may_use_nccl(options.parallel)) {
    log::warning(
        "Collectives pass through the host's memory, which is slow, since NCCL cannot encrypt; on a trusted "
        "network, give every node --no-data-parallel-encryption");
  }
  if (options.device == Device::Cpu || options.cpu_moe) return;
  if (options.isa != "auto") log::warning("--isa has no effect on a GPU");
  if (weight_layout(options) == WeightLayout::Plain)
    log::warning("weight_nz_mode or VLLM_ASCEND_ENABLE_NZ 0 has no effect: a GPU's weights are always tiled");
}

}  // namespace moesaic
