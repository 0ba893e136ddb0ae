#include "tools/inspect/preflight.h"

#include <algorithm>
#include <future>

#include "checkpoint/dialects/dialect.h"
#include "core/error.h"
#include "core/log_capture.h"
#include "core/machine.h"
#include "engine/startup/default_speculation.h"
#include "generate/defaults.h"
#include "generate/text_model.h"
#include "models/registry.h"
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
      .expert_placement = startup.expert_placement,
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

enum class Extent { ThisNode, Deployment };

// A head without replicas opens the checkpoint, but needs no device, and no memory for the model.
void check_head_without_replicas(const std::filesystem::path& model, const Config& config,
                                 const EngineOptions& options, Evidence evidence) {
  LoadOptions how = load_options(options);
  how.evidence = evidence;
  check_drafting(options, open_model(model, config, how), model);
  choose_step_limits(options);
}

void plan_engine(const std::filesystem::path& model, const Launch& launch, Extent extent,
                 const Diagnostics& diagnostics, Preflight& preflight) {
  const Evidence evidence = preflight.evidence;
  EngineOptions options = launch.options;
  const Config config = Config::of_model(model, options.hf_overrides);
  if (launch.text_use >= TextUse::Generation)
    diagnostics.attempt([&] { read_generation_defaults(model, config, options); });
  if (evidence == Evidence::Config) assume_described_method(config, options, preflight);
  if (extent == Extent::ThisNode && options.parallel.local_replicas == 0)
    return check_head_without_replicas(model, config, options, evidence);

  std::vector<TakenMatrix> matrices;
  const StartupPlan startup = plan_startup(
      {model, config, options, assume_identical_nodes(options), diagnostics, &matrices, evidence});
  if (!matrices.empty()) preflight.dialect = matrices.front().dialect;
  preflight.matrices = group_matrices(matrices);
  preflight.layout = startup.layout;
  if (startup.shards.empty()) return add_shard_faults(model, evidence, diagnostics);
  preflight.architecture = config.texts(config.spelling({"architectures", "model_type"})).front();
  const std::vector<RankForecast> local = forecast_local_ranks(startup);
  preflight.forecast = forecast_node(startup, options, local);
  if (extent == Extent::Deployment)
    preflight.forecast->ranks = forecast_ranks(model, config, options, startup, local, evidence);
  note_assumptions(preflight, options.quantization.has_value());
}

// A TextCheck holds the faults of the tokenizer and the chat template, and what loading them would log.
struct TextCheck {
  std::vector<std::string> faults;
  std::vector<log::CapturedLine> lines;
};

TextCheck check_text(const std::filesystem::path& model, const Launch& launch, bool has_tokenizer) {
  TextCheck check;
  if (launch.text_use == TextUse::None) return check;
  const Diagnostics diagnostics(check.faults);
  diagnostics.attempt([&] {
    const std::filesystem::path folder = launch.find_other_tokenizer ? launch.find_other_tokenizer() : model;
    const log::Capture capture(check.lines);
    const TokenizerMode mode = launch.chat_template.mode_for(model, launch.options.hf_overrides);
    if (!has_tokenizer) {
      chat::load_template(folder, launch.chat_template.source, mode);
    } else if (launch.text_use == TextUse::Tokens) {
      Tokenizer::load(folder);
    } else {
      const ModelText text = ModelText::load(folder, launch.chat_template.source, mode, diagnostics);
      if (launch.text_use == TextUse::Chat && !text.prompter && check.faults.empty())
        fail("{} {}", model.string(), missing_template_advice(mode));
      if (text.tokenizer && launch.check_tokenizer) launch.check_tokenizer(*text.tokenizer);
    }
  });
  return check;
}

Preflight find_faults(const std::filesystem::path& model, const Launch& launch, Evidence evidence,
                      Extent extent) {
  Preflight preflight{.evidence = evidence, .unchecked = {"the numbers in the matrices"}};
  if (evidence == Evidence::Headers) preflight.unchecked = {"the numbers in the tensors"};
  if (evidence == Evidence::Config) preflight.unchecked = {"the weight files", "generation_config.json"};
  const bool has_tokenizer = evidence != Evidence::Config || launch.find_other_tokenizer;
  if (!has_tokenizer) preflight.unchecked.emplace_back("the tokenizer and its chat template");

  // A large vocabulary takes about as long to read as a large model's headers.
  auto checking_text =
      std::async(std::launch::async, [&] { return check_text(model, launch, has_tokenizer); });
  const Diagnostics diagnostics(preflight.faults);
  diagnostics.attempt([&] { plan_engine(model, launch, extent, diagnostics, preflight); });
  if (launch.check_model) diagnostics.attempt([&] { launch.check_model(model); });
  const TextCheck text = checking_text.get();
  for (const auto& [level, message] : text.lines) log::write(level, message);
  preflight.faults.insert(preflight.faults.end(), text.faults.begin(), text.faults.end());
  return preflight;
}

}  // namespace

std::optional<bool> Preflight::opens() const {
  if (!model_found && faults.size() == 1) return std::nullopt;
  return faults.size() == (forecast && !forecast->sizes.fits() ? 1 : 0);
}

std::optional<bool> Preflight::fits() const {
  const auto is_at_fault = [](const MatrixGroup& group) { return group.kind.stored_type.empty(); };
  if (!forecast || std::ranges::any_of(matrices, is_at_fault)) return std::nullopt;
  if (!forecast->on_host && forecast->isa.empty()) return std::nullopt;
  return forecast->sizes.fits();
}

// An embedding table is only looked up, unless it is the lm_head too.
std::string Preflight::describe_layout(const MatrixGroup& group) const {
  if (group.kind.role == MatrixRole::OnDisk) return "on disk";
  const auto is_head = [](const MatrixGroup& other) { return other.kind.role == MatrixRole::Head; };
  const bool looked_up = group.kind.role == MatrixRole::Embedding && std::ranges::any_of(matrices, is_head);
  return std::string(describe(looked_up ? WeightLayout::Plain : layout));
}

std::size_t Preflight::table_bytes() const {
  std::size_t bytes = 0;
  for (const MatrixGroup& group : matrices) bytes += group.kind.role == MatrixRole::OnDisk ? group.bytes : 0;
  return bytes;
}

Preflight run_preflight(const std::filesystem::path& model, const Launch& launch, Evidence evidence) {
  return find_faults(model, launch, evidence, Extent::Deployment);
}

void check_preview(const std::filesystem::path& folder, const Launch& launch) {
  Preflight preflight = [&] {
    // Start-up will log the same lines.
    const log::Mute mute;
    return find_faults(folder, launch, Evidence::Headers, Extent::ThisNode);
  }();
  const std::string shortage = preflight.forecast ? preflight.forecast->sizes.want_of_memory : "";
  std::erase(preflight.faults, shortage);
  if (!preflight.faults.empty()) throw Error(preflight.faults.front());
  if (shortage.empty()) return;
  // A node's share of the experts depends on the ranks of the others, which it learns only when it joins
  // them.
  if (!launch.options.parallel.shares_the_model())
    fail("{}; `moesaic download {}` fetches it anyway", shortage, folder.string());
  log::warning("The model will not fit if the other nodes are like this one: {}", shortage);
}

}  // namespace moesaic
