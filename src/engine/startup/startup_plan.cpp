#include "engine/startup/startup_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "comm/collectives.h"
#include "core/error.h"
#include "core/log.h"
#include "core/machine.h"
#include "core/memory/allocation.h"
#include "engine/startup/cache_sizing.h"
#include "engine/startup/expert_placement.h"
#include "engine/startup/self_test.h"
#include "models/registry.h"
#include "program/caches.h"

namespace moesaic {
namespace {

// The first allowance is for the code, the tokenizer and open requests, and the second for a thread's
// stack and the scratch of ops other than matmuls.
constexpr std::size_t kProcessBytes = std::size_t{100} << 20;
constexpr std::size_t kThreadBytes = std::size_t{2} << 20;
// Every recurrent state has a log with room for a step's drafts, each of which adds about a twentieth to it.
constexpr int kMaxRecurrentDrafts = 4;

std::vector<Rank> local_ranks(const NodeLayout& node_layout) {
  const IndexRange numbers = node_layout.ranks.ranks_of_node(node_layout.node);
  std::vector<Rank> ranks;
  for (int number = numbers.first; number < numbers.end(); ++number)
    ranks.push_back({node_layout.ranks, number});
  return ranks;
}

// GpuNeeds sums the needs of the ranks on one GPU.
struct GpuNeeds {
  DeviceMemory memory;
  CacheRowBytes cache_rows;
  int ranks = 0;
};

// ShardNeeds is what a shard takes beside its caches, as its back end has compiled it.
struct ShardNeeds {
  std::size_t buffer_bytes = 0;
  std::optional<DeviceMemory> device;
  std::size_t link_bytes = 0;
  bool fused = false;
};

// The cache gets the memory that is left, so the shards are compiled without one.
std::vector<ShardNeeds> measure_shards(const StartupPlan& startup) {
  std::vector<ShardNeeds> each;
  for (const Shard& shard : startup.shards) {
    const CompiledProgram compiled = shard.compile_on(*shard.backend);
    const std::size_t link_bytes = shard.link
                                       ? shard.link->memory_bytes(comm::link_memory(
                                             compiled.program, shard.capacity, startup.node_layout.ranks))
                                       : 0;
    each.push_back({compiled.buffer_bytes, compiled.device_memory, link_bytes, compiled.fused});
  }
  return each;
}

std::map<int, GpuNeeds> needs_by_gpu(const std::vector<Shard>& shards, const std::vector<ShardNeeds>& each) {
  std::map<int, GpuNeeds> gpus;
  for (std::size_t index = 0; index < shards.size(); ++index) {
    const Shard& shard = shards[index];
    const std::optional<DeviceMemory>& own = each[index].device;
    if (!own) continue;
    GpuNeeds& gpu = gpus[shard.affinity.gpu];
    gpu.memory = {own->total_bytes, own->free_bytes, gpu.memory.weight_bytes + own->weight_bytes,
                  gpu.memory.working_bytes + own->working_bytes};
    gpu.cache_rows += shard.cache_row_bytes();
    ++gpu.ranks;
  }
  // If any two ranks share a GPU, no link is used.
  if (gpus.size() < shards.size()) return gpus;
  for (std::size_t index = 0; index < shards.size(); ++index)
    gpus[shards[index].affinity.gpu].memory.working_bytes += each[index].link_bytes;
  return gpus;
}

// Host memory is one pool for all of a node's ranks. Each GPU is on its own, so the cache must fit the least
// room that one has, at the largest blocks and slots that one has.
ModelNeeds needs_of(const StartupPlan& startup, const std::vector<ShardNeeds>& each,
                    const EngineOptions& options) {
  const std::size_t requests =
      options.request_memory_bytes.value_or(request_memory_bytes(this_machine().memory_bytes));
  ModelNeeds needs{
      .max_positions = startup.shards.front().model.max_positions,
      .resident_bytes = startup.resident_bytes,
      .cache_rows = startup.cache_rows,
      .working_bytes = kProcessBytes + startup.threads * kThreadBytes,
      .ranks = static_cast<int>(startup.shards.size()),
      .request_bytes = requests + options.responses_store_bytes.value_or(responses_store_bytes(requests)),
      .window = widest_window(startup.shards.front().model.program)};
  for (const ShardNeeds& shard : each) needs.working_bytes += shard.buffer_bytes;
  const std::map<int, GpuNeeds> gpus = needs_by_gpu(startup.shards, each);
  if (gpus.empty()) return needs;

  const double fraction = options.kv_cache_memory_bytes ? 1 : options.gpu_memory_utilization;
  const auto room = [&](const DeviceMemory& gpu) {
    return std::min(static_cast<double>(gpu.free_bytes), static_cast<double>(gpu.total_bytes) * fraction) -
           static_cast<double>(gpu.weight_bytes + gpu.working_bytes);
  };
  std::size_t weights_on_gpus = 0;
  needs.cache_rows = {};
  needs.ranks = 1;
  for (const auto& [number, gpu] : gpus) {
    weights_on_gpus += gpu.memory.weight_bytes;
    if (!needs.device || room(gpu.memory) < room(*needs.device)) needs.device = gpu.memory;
    for (const auto group :
         {&CacheRowBytes::kv_block, &CacheRowBytes::window_block, &CacheRowBytes::state_slot})
      needs.cache_rows.*group = std::max(needs.cache_rows.*group, gpu.cache_rows.*group);
    needs.ranks = std::max(needs.ranks, gpu.ranks);
  }
  needs.resident_bytes -= std::min(needs.resident_bytes, weights_on_gpus - needs.device->weight_bytes);
  return needs;
}

// The ranks on a CPU all have the same kernels, whereas GPUs may be of different kinds.
void test_kernels(const std::vector<Shard>& shards, const Device& device) {
  const Shard& first = shards.front();
  const Program& program = first.model.program;
  for (const Shard& shard : shards)
    shard.backend->placement.device_experts = 1;  // so that both sides are tested
  self_test(*first.backend, program);
  if (device.is_host || shards.size() == 1) return;
  const std::vector<float> results = self_test_results(*first.backend, program);
  for (const Shard& shard : shards) {
    if (shard.affinity.gpu == first.affinity.gpu) continue;
    if (self_test_results(*shard.backend, program) != results) {
      fail("GPUs {} and {} do not give the same bits; choose GPUs of one kind with CUDA_VISIBLE_DEVICES",
           first.affinity.gpu, shard.affinity.gpu);
    }
  }
}

void place_experts(StartupPlan& startup, const EngineOptions& options, const SchedulerLimits& step) {
  const Shard& first = startup.shards.front();
  const int experts = first.model.experts.count;
  if (experts == 0) return log::warning("--cpu-moe has no effect: the model has no experts");
  ExpertPlacement placement;
  placement.migrates = experts_can_migrate(*first.backend, first.model.program);
  placement.check_files = [files = startup.files] {
    for (const std::shared_ptr<const MappedFile>& file : files) file->expect_unchanged();
  };
  if (options.expert_load) placement.load = read_expert_load(*options.expert_load, first.model);
  const std::vector<Rank> ranks = local_ranks(startup.node_layout);
  const auto measure_with = [&](int gpu_experts) {
    placement.device_experts = gpu_experts;
    for (std::size_t index = 0; index < ranks.size(); ++index) {
      placement.rank = ranks[index];
      startup.shards[index].backend->placement = placement;
    }
    return measure_shards(startup);
  };

  const std::vector<ShardNeeds> without = measure_with(0);
  const std::size_t room = memory_for_gpu_experts(options, step, needs_of(startup, without, options));
  const std::map<int, GpuNeeds> before = needs_by_gpu(startup.shards, without);
  const auto bytes_by_gpu = [&](int gpu_experts) {
    std::vector<std::size_t> bytes;
    for (const auto& [gpu, needs] : needs_by_gpu(startup.shards, measure_with(gpu_experts)))
      bytes.push_back(needs.memory.weight_bytes - before.at(gpu).memory.weight_bytes);
    return bytes;
  };
  const int chosen = choose_gpu_experts(
      options, experts, [&](int count) { return std::ranges::max(bytes_by_gpu(count)) <= room; });
  const std::vector<std::size_t> bytes = bytes_by_gpu(chosen);
  const std::size_t all_bytes = std::reduce(bytes.begin(), bytes.end());
  startup.resident_bytes += all_bytes;  // The host keeps its copies of them.
  startup.expert_placement = fmt::format("{} of each layer's {} experts run on the GPU, in {}", chosen,
                                         experts, format_bytes(all_bytes));
  if (chosen == 0 || chosen == experts) return;
  startup.expert_placement += placement.migrates
                                  ? ", and follow the load"
                                  : fmt::format(
                                        ". The two sides round differently, so they stay "
                                        "there; --gpu-experts {}{} gives these bits again",
                                        chosen, options.expert_load ? " with this --expert-load" : "");
}

void fit_adaptive_drafts(const Model& model, SchedulerLimits& step) {
  step.adaptive_drafts = true;
  step.draft_layer = model.io.draft.has_value();
  if (model.program.cache_row_bytes(RowDomain::StateSlots) > 0)
    step.max_drafts = std::min(step.max_drafts, kMaxRecurrentDrafts);
}

bool narrows_dtype(const EngineOptions& options) {
  return options.dtype == FloatType::F32 && !device_of(options).has_f32_cache;
}

}  // namespace

LoadOptions load_options(const EngineOptions& options) {
  return {.quantization = options.quantization,
          .dtype = narrows_dtype(options) ? FloatType::Bf16 : options.dtype,
          .draft_layer = options.speculation && options.speculation->wants_draft_layer()};
}

void check_draft_layer(const EngineOptions& options, const Model& model,
                       const std::filesystem::path& folder) {
  if (options.speculation && options.speculation->method == SpeculationOptions::Method::Mtp &&
      !model.io.draft)
    fail("--speculative-config: {} has no draft (MTP) layer; the method ngram needs none", folder.string());
}

StartupPlan::StartupPlan(const std::filesystem::path& folder, const Config& config,
                         const EngineOptions& options, NodeLayout where, Diagnostics diagnostics,
                         std::vector<TakenMatrix>* matrices, Evidence evidence)
    : node_layout(std::move(where)) {
  if (narrows_dtype(options)) {
    log::info(
        "With --dtype float32, a GPU still keeps the KV cache and the experts' outputs in bfloat16, which "
        "has the same range");
  }
  const Device& device = device_of(options);
  const std::vector<Rank> ranks = local_ranks(node_layout);
  diagnostics.attempt([&] { layout = weight_layout(options); });
  if (!device.is_host && !options.cpu_moe) layout = WeightLayout::Tiled;
  const bool maps_weights = layout == WeightLayout::Plain;
  std::vector<Model> models;
  diagnostics.attempt([&] {
    LoadOptions how = load_options(options);
    how.map_embeddings = maps_weights;
    how.evidence = evidence;
    how.files = &files;
    how.matrices = matrices;
    how.diagnostics = diagnostics;
    std::vector<Model> opened = open_shards(folder, config, how, ranks);
    if (!opened.empty()) check_draft_layer(options, opened.front(), folder);
    models = std::move(opened);
  });
  std::vector<RankAffinity> affinities(ranks.size());
  std::vector<std::unique_ptr<PartitionedBackend>> backends(ranks.size());
  diagnostics.attempt([&] {
    affinities = assign_cores(static_cast<int>(ranks.size()), thread_count(options));
    if (pins_threads()) assign_places(affinities, cores_for_pinning());
    assign_gpus(affinities, device.count());
    for (std::size_t index = 0; index < ranks.size(); ++index)
      backends[index] = make_backend(options, affinities[index]);
    has_device = true;
    report_device_flags(options);
  });
  SchedulerLimits step = choose_step_limits(options, diagnostics);
  if (models.empty()) return;
  if (options.speculation && options.speculation->is_adaptive()) fit_adaptive_drafts(models.front(), step);

  const CompileOptions compile_options{.layout = layout, .fuse = options.fuse_experts && has_device};
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    Shard& shard = shards.emplace_back(std::move(models[index]), options, step, node_layout.ranks.replicas(),
                                       compile_options);
    shard.affinity = affinities[index];
    shard.backend = has_device ? std::move(backends[index]) : make_backend(EngineOptions());
    // Replicas exchange data only in their MoE layers.
    const int unconnected_ranks = shard.model.experts.count > 0 ? 1 : node_layout.ranks.replicas();
    if (has_device && node_layout.ranks.ranks() > unconnected_ranks)
      shard.link = make_link(options, shard.affinity);
    shard.count_weight_bytes(index == 0);
    resident_bytes += shard.weight_bytes.resident;
    cache_rows += shard.cache_row_bytes();
    threads += shard.affinity.threads;
  }
  for (const std::string& notice : shards.front().notices) log::warning("{}", notice);
  if (has_device) diagnostics.attempt([&] { test_kernels(shards, device); });
  if (has_device && offloads_experts(options))
    diagnostics.attempt([&] { place_experts(*this, options, step); });
  const std::vector<ShardNeeds> shard_needs = measure_shards(*this);
  fused = shard_needs.front().fused;
  sizes = choose_sizes(options, step, needs_of(*this, shard_needs, options), this_machine().memory_bytes,
                       diagnostics);
  sizes.limits.vocabulary_size = shards.front().model.vocabulary_size;
  for (Shard& shard : shards) shard.set_cache_size(sizes);
  // Counting their bytes has mapped the files whose weights are used in place. An n-gram table always is.
  const bool maps_files = maps_weights || !shards.front().model.io.ngram_inputs.empty();
  if (maps_files && !diagnostics.collects()) file_watch = std::make_shared<FileWatch>(files);
}

}  // namespace moesaic
