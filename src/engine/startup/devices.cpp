#include "engine/startup/devices.h"

#include <algorithm>
#include <array>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "core/error.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/threads/thread_pool.h"
#include "engine/startup/sizing.h"

namespace moesaic {
namespace {

constexpr std::array kDevices{
    &cpu::kDevice,
    &cuda::kDevice,
};

// A device link cannot encrypt.
bool may_use_link(const ParallelOptions& options) { return !options.shares_the_model() || !options.encrypt; }

std::unique_ptr<Backend> make_backend_on(const Device& device, const EngineOptions& options,
                                         const RankAffinity& affinity) {
  if (device.is_host && options.isa == "reference") return make_reference_backend();
  const ThreadBinding binding(affinity.hardware_threads);  // which the back end's threads inherit
  std::unique_ptr<Backend> backend =
      device.make_backend({.index = affinity.gpu,
                           .threads = affinity.threads,
                           .launch_mode = options.enforce_eager ? LaunchMode::Eager : LaunchMode::Replay,
                           .isa = options.isa,
                           .round_matmul_inputs = options.dtype != FloatType::F32});
  if (ThreadPool* const pool = backend->thread_pool(); pool != nullptr && !affinity.places.empty())
    pool->place(affinity.places);
  return backend;
}

}  // namespace

std::span<const Device* const> devices() { return kDevices; }

const Device& device_of(const EngineOptions& options) {
  const auto found = std::ranges::find(kDevices, options.device, &Device::name);
  if (found == kDevices.end()) fail("--device {}: there is no such device", options.device);
  return **found;
}

bool offloads_experts(const EngineOptions& options) { return options.cpu_moe && !device_of(options).is_host; }

int thread_count(const EngineOptions& options) {
  const int threads = options.threads.value_or(std::min(this_machine().cores, kMaxThreads));
  if (threads < 1 || threads > kMaxThreads) fail("--threads {}: expected 1 to {}", threads, kMaxThreads);
  return threads;
}

std::unique_ptr<PartitionedBackend> make_backend(const EngineOptions& options, const RankAffinity& affinity) {
  std::unique_ptr<Backend> main = make_backend_on(device_of(options), options, affinity);
  std::vector<ExpertHost> hosts;
  if (offloads_experts(options)) {
    for (const RankAffinity& node : split_by_numa_node(affinity))
      hosts.push_back({make_backend_on(*kDevices.front(), options, node), node.hardware_threads});
  }
  return std::make_unique<PartitionedBackend>(std::move(main), std::move(hosts));
}

std::unique_ptr<comm::DeviceLink> make_link(const EngineOptions& options, const RankAffinity& affinity) {
  const Device& device = device_of(options);
  if (device.make_link == nullptr || !may_use_link(options.parallel)) return nullptr;
  return device.make_link(affinity.gpu, options.parallel.shares_the_model());
}

void report_device_flags(const EngineOptions& options) {
  const Device& device = device_of(options);
  if (device.is_host && options.cpu_moe)
    log::warning("--cpu-moe has no effect: without --device cuda, everything runs on the CPU");
  if (options.gpu_experts && !offloads_experts(options))
    log::warning("--gpu-experts has no effect without --device cuda and --cpu-moe");
  if (options.expert_load && !offloads_experts(options))
    log::warning("--expert-load has no effect without --device cuda and --cpu-moe");
  if (device.make_link != nullptr && !may_use_link(options.parallel)) {
    log::warning(
        "Collectives pass through the host's memory, which is slow, since NCCL cannot encrypt; on a trusted "
        "network, give every node --no-data-parallel-encryption");
  }
  if (device.is_host || options.cpu_moe) return;
  if (options.isa != "auto") log::warning("--isa has no effect on a GPU");
  if (weight_layout(options) == WeightLayout::Plain)
    log::warning("weight_nz_mode or VLLM_ASCEND_ENABLE_NZ 0 has no effect: a GPU's weights are always tiled");
}

}  // namespace moesaic
