#include "engine/startup/default_speculation.h"

#include <exception>
#include <utility>

#include "core/arithmetic.h"
#include "core/log_capture.h"
#include "models/registry.h"

namespace moesaic {
namespace {

// A Trial is a plan that may yet be thrown away, or the fault that stopped it.
struct Trial {
  std::optional<StartupPlan> plan;
  std::string fault;
  std::vector<TakenMatrix> matrices;
  std::vector<log::CapturedLine> lines;
};

Trial try_plan(const StartupRequest& request, const EngineOptions& options) {
  Trial trial;
  try {
    const log::Capture capture(trial.lines);
    // A Config notes which overrides were read, and what one trial reads must not excuse them in another.
    const Config config = Config::of_model(request.folder, options.hf_overrides);
    trial.lines.clear();
    // A plan that collects its faults is only a forecast, and so reads no more of the weights than it must.
    std::vector<std::string> faults;
    trial.plan.emplace(request.folder, config, options, request.where,
                       request.diagnostics.collects() ? Diagnostics(faults) : Diagnostics(),
                       request.matrices != nullptr ? &trial.matrices : nullptr, request.evidence);
    if (!faults.empty()) return {.fault = faults.front()};
  } catch (const std::exception& fault) {
    trial.fault = fault.what();
  }
  return trial;
}

EngineOptions without_speculation(EngineOptions options) {
  options.speculation.reset();
  return options;
}

// Returns what drafts would take from the server, or nothing if that is at most a quarter of a cache.
std::optional<std::string> find_loss(const Sizes& plain, const Sizes& drafting) {
  const auto loss = [](const char* what, int before, int after) {
    return fmt::format("memory would hold {} {} instead of {}", after, what, before);
  };
  const SchedulerLimits& before = plain.limits;
  const SchedulerLimits& after = drafting.limits;
  if (drafting.max_model_len < plain.max_model_len)
    return loss("tokens of context", plain.max_model_len, drafting.max_model_len);
  if (after.max_sequences < before.max_sequences)
    return loss("sequences", before.max_sequences, after.max_sequences);
  if (after.state_slots < before.state_slots - before.state_slots / 4)
    return loss("recurrent states", before.state_slots, after.state_slots);
  if (after.kv_blocks < before.kv_blocks - before.kv_blocks / 4)
    return loss("KV blocks", before.kv_blocks, after.kv_blocks);
  if (drafting.overdrawn_bytes > plain.overdrawn_bytes) return "too little memory would stay free";
  return std::nullopt;
}

class DefaultPlanner {
 public:
  explicit DefaultPlanner(const StartupRequest& request) : request_(request) {}

  StartupPlan plan() {
    std::optional<std::string> no_layer = request_.layer_fault;
    // Nodes must all load the layer or all leave it, and each knows only its own memory.
    if (request_.options.parallel.has_other_nodes())
      no_layer = "with several nodes, only --speculative-config loads one";
    if (!no_layer) {
      Trial trial = try_drafts(true);
      if (trial.plan) return keep(std::move(trial), "the checkpoint has none");
      no_layer = trial.fault;
    }
    Trial trial = plain_fails() ? Trial() : try_drafts(false);
    if (trial.plan) return keep(std::move(trial), *no_layer);
    StartupPlan plain(request_.folder, request_.config, without_speculation(request_.options), request_.where,
                      request_.diagnostics, request_.matrices, request_.evidence);
    if (!plain_fails()) plain.speculation += ": " + trial.fault;
    return plain;
  }

 private:
  bool plain_fails() const { return tried_plain_ && !plain_sizes_; }

  const std::optional<Sizes>& plain_sizes() {
    if (std::exchange(tried_plain_, true)) return plain_sizes_;
    const Trial trial = try_plan(request_, without_speculation(request_.options));
    if (trial.plan) plain_sizes_ = trial.plan->sizes;
    return plain_sizes_;
  }

  // The result has no plan if drafts would cost the server anything that it needs.
  Trial try_drafts(bool with_layer) {
    EngineOptions options = request_.options;
    options.speculation->tries_draft_layer = with_layer;
    Trial trial = try_plan(request_, options);
    if (trial.plan && !drafts_take_memory(trial.plan->sizes.limits)) return trial;
    const std::optional<Sizes>& plain = plain_sizes();
    if (!trial.plan || !plain) return trial;

    // Drafts make a recurrent state larger. Unless the states' memory was given, it grows with them.
    const int slots = plain->limits.state_slots;
    if (trial.plan->sizes.limits.state_slots < slots && !options.state_cache_memory_bytes) {
      options.state_cache_memory_bytes =
          ceil_div(slots * trial.plan->cache_rows.state_slot, trial.plan->shards.size());
      trial.plan.reset();
      trial = try_plan(request_, options);
      if (!trial.plan) return {.fault = "the recurrent states would leave too little memory"};
    }
    if (auto loss = find_loss(*plain, trial.plan->sizes)) return {.fault = std::move(*loss)};
    return trial;
  }

  static bool drafts_take_memory(const SchedulerLimits& limits) {
    return limits.draft_layer || limits.window > 0 || limits.state_slots > 0;
  }

  StartupPlan keep(Trial trial, const std::string& no_layer) const {
    for (const auto& [level, message] : trial.lines) log::write(level, message);
    if (request_.matrices != nullptr) *request_.matrices = std::move(trial.matrices);
    StartupPlan& plan = *trial.plan;
    const SchedulerLimits& limits = plan.sizes.limits;
    plan.speculation = fmt::format(
        "0 to {} drafts a step from {}", limits.max_drafts,
        limits.draft_layer ? "the draft layer and look-ups" : "look-ups; no draft layer: " + no_layer);
    return std::move(plan);
  }

  const StartupRequest& request_;
  bool tried_plain_ = false;
  std::optional<Sizes> plain_sizes_;  // of the plan without drafts, if that has no fault
};

// A checkpoint that does not open counts as having none, since the plan will report its faults.
bool stores_dspark_layers(const StartupRequest& request) {
  const log::Mute mute;
  std::vector<std::string> faults;
  LoadOptions how = load_options(request.options);
  how.evidence = request.evidence;
  bool found = false;
  Diagnostics(faults).attempt([&] {
    const Config config = Config::of_model(request.folder, request.options.hf_overrides);
    found = open_model(request.folder, config, how).has_dspark_layers;
  });
  return found;
}

StartupPlan plan_in_place_of_dspark(const StartupRequest& request) {
  log::warning(
      "--speculative-config has no effect: the checkpoint's draft layers are DSpark's, not MTP, so moesaic "
      "drafts as it does by default");
  EngineOptions options = request.options;
  options.speculation = SpeculationOptions::adaptive();
  return DefaultPlanner({request.folder, request.config, options, request.where, request.diagnostics,
                         request.matrices, request.evidence, "there is no dspark drafter"})
      .plan();
}

}  // namespace

void check_drafting(const EngineOptions& options, const Model& model, const std::filesystem::path& folder) {
  if (!model.has_dspark_layers) check_draft_layer(options, model, folder);
}

StartupPlan plan_startup(const StartupRequest& request) {
  const std::optional<SpeculationOptions>& speculation = request.options.speculation;
  if (speculation && speculation->is_adaptive()) return DefaultPlanner(request).plan();
  if (speculation && speculation->wants_draft_layer() && stores_dspark_layers(request))
    return plan_in_place_of_dspark(request);
  StartupPlan plan(request.folder, request.config, request.options, request.where, request.diagnostics,
                   request.matrices, request.evidence);
  if (speculation) plan.speculation = describe(*speculation);
  return plan;
}

}  // namespace moesaic
