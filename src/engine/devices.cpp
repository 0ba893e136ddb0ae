#include "engine/devices.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "core/log.h"
#include "core/machine.h"
#include "engine/sizing.h"
#include "program/split_backend.h"

namespace moesaic {

int thread_count(const EngineOptions& options) {
  const int threads = options.threads.value_or(std::min(this_machine().cores, kMaxThreads));
  if (threads < 1 || threads > kMaxThreads) fail("--threads {}: expected 1 to {}", threads, kMaxThreads);
  return threads;
}

std::unique_ptr<Backend> make_backend(const EngineOptions& options) {
  const int threads = thread_count(options);
  const Dispatch dispatch = options.enforce_eager ? Dispatch::Eager : Dispatch::Replay;
  const auto on_cpu = [&]() -> std::unique_ptr<Backend> {
    if (options.isa == "reference") return make_reference_backend();
    return std::make_unique<cpu::CpuBackend>(cpu::find_instruction_set(options.isa), threads, dispatch);
  };
  if (options.device == Device::Cpu) {
    if (options.cpu_moe)
      log::warning("--cpu-moe has no effect: without --device cuda, everything runs on the CPU");
    return on_cpu();
  }
  std::unique_ptr<Backend> gpu = cuda::make_backend(threads, dispatch);
  if (options.cpu_moe) return make_split_backend(std::move(gpu), on_cpu());
  if (options.isa != "auto") log::warning("--isa has no effect on a GPU");
  if (weight_layout(options) == WeightLayout::Plain)
    log::warning("weight_nz_mode or VLLM_ASCEND_ENABLE_NZ 0 has no effect: a GPU's weights are always tiled");
  return gpu;
}

}  // namespace moesaic
