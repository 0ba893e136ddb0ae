#include "tools/inspect/preflight.h"

#include <algorithm>

#include "checkpoint/dialects/dialect.h"
#include "core/machine.h"
#include "engine/startup/default_speculation.h"
#include "generate/defaults.h"
#include "program/caches.h"

namespace moesaic {
namespace {

Forecast forecast_node(const StartupPlan& startup, const EngineOptions& options,
                       const std::vector<RankForecast>& local) {
  const Shard& first = startup.shards.front();
  const ParallelLayout& layout = startup.node_layout.ranks;
  // The traffic depends on the types that the back end gives the buffers.
  const Program program = first.compile_on(*first.backend).program;
  const CacheRowBytes& all = startup.cache_rows;
  const int replicas = layout.replicas_of_node(startup.node_layout.node).count;
  Forecast forecast{
      .isa = startup.has_device ? first.backend->name() : "",
      .on_host = device_of(options).is_host,
      .threads = startup.threads,
      .fused = startup.fused,
      .sizes = startup.sizes,
      .cache_type = std::string(name_of(cache_type(first.model.program))),
      .speculation = startup.speculation,
      .cache_rows = {all.kv_block / replicas, all.window_block / replicas, all.state_slot / replicas},
      .machine_bytes = this_machine().memory_bytes,
      .layout = layout,
      .traffic = comm::expected_traffic(program, first.model.io.backbone,
                                        {layout, layout.ranks_of_node(startup.node_layout.node).first})};
  for (const RankForecast& rank : local) {
    forecast.weight_bytes += rank.weights.all;
    forecast.resident_bytes += rank.weights.resident;
    forecast.cache_bytes += rank.cache_bytes;
    forecast.state_bytes += rank.state_bytes;
    forecast.scratch_bytes += rank.scratch_bytes;
  }
  return forecast;
}

// Opening a checkpoint stops at its first bad file, but a copy that broke off usually leaves several.
void add_shard_faults(const std::filesystem::path& folder, Evidence evidence,
                      const Diagnostics& diagnostics) {
  if (evidence == Evidence::Config) return;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || !name.ends_with(".safetensors.index.json")) continue;
    diagnostics.attempt([&] {
      for (const auto& shard : read_shard_index(entry.path()))
        diagnostics.attempt([&] { open_safetensors(shard, evidence); });
    });
  }
}

// These methods may be described in a file beside config.json, which a lone config lacks.
void assume_described_method(const Config& config, EngineOptions& options, Preflight& preflight) {
  const std::string method = options.quantization.value_or("");
  if ((method != "ascend" && !method.starts_with("modelopt")) || quantization_settings(config)) return;
  options.quantization = "w8a8";
  preflight.assumptions.push_back(fmt::format(
      "--quantization {} takes each layer's type from another file, so the sizes are those of w8a8", method));
}

void note_assumptions(Preflight& preflight, bool scheme_given) {
  std::vector<std::string>& assumptions = preflight.assumptions;
  if (preflight.evidence == Evidence::Config) {
    assumptions.emplace_back("the checkpoint has just the tensors that this config calls for");
    if (preflight.dialect != kFloatDialect) {
      assumptions.emplace_back(
          "routers, gates, embeddings, the lm_head and the layers that quantization_config excludes are "
          "float, and the other projections are quantized");
    } else if (!scheme_given) {
      assumptions.emplace_back(
          "the weights are float, since there is no quantization_config and no --quantization");
    }
  }
  if (preflight.evidence == Evidence::Files || !preflight.forecast->sizes.limits.draft_layer) return;
  assumptions.emplace_back(
      preflight.evidence == Evidence::Config
          ? "it holds the draft layer that the config announces, with the main embedding and lm_head"
          : "any embedding or lm_head in the draft layer is a copy of the main one");
}

}  // namespace

std::optional<bool> Preflight::fits() const {
  const auto is_at_fault = [](const MatrixGroup& group) { return group.kind.stored_type.empty(); };
  if (!forecast || std::ranges::any_of(matrices, is_at_fault)) return std::nullopt;
  if (!forecast->on_host && forecast->isa.empty()) return std::nullopt;
  return forecast->sizes.fits;
}

std::optional<std::filesystem::path> find_lone_config(const std::filesystem::path& model) {
  std::filesystem::path file = Config::file_of(model);
  if (file.extension() != ".json" || !std::filesystem::is_regular_file(file)) return std::nullopt;
  if (file == model) return file;
  for (const std::filesystem::path& other : std::filesystem::directory_iterator(model)) {
    if (other.filename() != file.filename() && !other.filename().native().starts_with('.'))
      return std::nullopt;
  }
  return file;
}

// An embedding table is only looked up, unless it is the lm_head too.
WeightLayout Preflight::layout_of(const MatrixGroup& group) const {
  const auto is_head = [](const MatrixGroup& other) { return other.kind.role == MatrixRole::Head; };
  const bool looked_up = group.kind.role == MatrixRole::Embedding && std::ranges::any_of(matrices, is_head);
  return looked_up ? WeightLayout::Plain : layout;
}

Preflight run_preflight(const std::filesystem::path& folder, EngineOptions options, Evidence evidence) {
  Preflight preflight{.evidence = evidence, .unchecked = {"the numbers in the matrices"}};
  if (evidence == Evidence::Headers) preflight.unchecked = {"the numbers in the tensors"};
  if (evidence == Evidence::Config) preflight.unchecked = {"the weight files", "generation_config.json"};
  const Diagnostics diagnostics(preflight.faults);
  diagnostics.attempt([&] {
    const Config config = Config::of_model(folder, options.hf_overrides);
    diagnostics.attempt([&] { read_generation_defaults(folder, config, options); });
    if (evidence == Evidence::Config) assume_described_method(config, options, preflight);

    std::vector<TakenMatrix> matrices;
    const StartupPlan startup = plan_startup(
        {folder, config, options, assume_identical_nodes(options), diagnostics, &matrices, evidence});
    if (!matrices.empty()) preflight.dialect = matrices.front().dialect;
    preflight.matrices = group_matrices(matrices);
    preflight.layout = startup.layout;
    if (startup.shards.empty()) {
      add_shard_faults(folder, evidence, diagnostics);
      return;
    }
    preflight.architecture = config.texts(config.spelling({"architectures", "model_type"})).front();
    const std::vector<RankForecast> local = forecast_local_ranks(startup);
    preflight.forecast = forecast_node(startup, options, local);
    preflight.forecast->ranks = forecast_ranks(folder, config, options, startup, local, evidence);
    note_assumptions(preflight, options.quantization.has_value());
  });
  return preflight;
}

}  // namespace moesaic
