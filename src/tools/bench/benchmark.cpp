#include "tools/bench/benchmark.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/machine.h"
#include "core/memory/huge_pages.h"
#include "engine/step/drafters.h"
#include "models/registry.h"
#include "program/caches.h"
#include "tools/bench/trial.h"

namespace moesaic {
namespace {

using Outcome = BenchmarkTrial::Outcome;
using Clock = std::chrono::steady_clock;

constexpr double kEnoughSeconds = 5;  // of timing for one case
// The peaks are measured again between cases, since the speed of a shared host drifts.
constexpr std::chrono::seconds kPeakInterval{8};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

void check_options(const EngineOptions& engine, const BenchmarkOptions& options) {
  if (options.fusion_gain && !engine.fuse_experts) fail("--fusion-gain cannot go with --no-fuse-experts");
  if (options.replay_gain && engine.enforce_eager) fail("--replay-gain cannot go with --enforce-eager");
  if (options.profile && (engine.enforce_eager || !device_of(engine).is_host || engine.isa == "reference"))
    fail(
        "--profile times the CPU back end's replays; it cannot go with --enforce-eager, --device cuda or "
        "--isa reference");
  if (engine.speculation && engine.speculation->is_adaptive())
    fail("--speculation cannot be timed on random tokens; to time a draft layer, give --speculative-config");
  if (engine.speculation && engine.speculation->method != SpeculationOptions::Method::Mtp)
    fail("--speculative-config: only MTP can be timed, since random tokens hold no n-grams to draft from");
}

// Returns the maximum length that a decoding sequence reaches. While the later prompts of a batch are read,
// the first may decode a token a step; and now and then a draft is right by chance.
int longest_decode(const EngineOptions& engine, const BenchmarkOptions& options, DecodeCase decode) {
  const std::int64_t context = decode.context.value_or(options.decode_context);
  const std::int64_t head_start =
      decode.batch * (context + 1) / std::max(1, engine.max_num_batched_tokens - decode.batch) + 2;
  const int drafts = engine.speculation ? engine.speculation->tokens : 0;
  const std::int64_t steps = std::int64_t{options.decode_steps} * std::max(options.repeats, 1 + drafts);
  return static_cast<int>(std::min<std::int64_t>(context + head_start + steps + drafts, INT32_MAX / 2));
}

std::vector<BenchmarkBaseline> load_baselines(const std::filesystem::path& folder, const Config& config,
                                              const EngineOptions& engine, const BenchmarkOptions& options) {
  EngineOptions unfused = engine;
  unfused.fuse_experts = false;
  EngineOptions eager = engine;
  eager.enforce_eager = true;
  EngineOptions one_rank = engine;
  one_rank.parallel = {.literal_ranks = true};
  std::vector<BenchmarkBaseline> baselines;
  if (options.fusion_gain)
    baselines.push_back({&BenchmarkCase::fusion_gain, ModelRunner(folder, config, unfused)});
  if (options.replay_gain)
    baselines.push_back({&BenchmarkCase::replay_gain, ModelRunner(folder, config, eager)});
  if (options.ranks_gain)
    baselines.push_back({&BenchmarkCase::ranks_gain, ModelRunner(folder, config, one_rank)});
  return baselines;
}

// The two trials write over each other's KV blocks, which changes no step's work.
DraftStepCost compare_draft_steps(ModelRunner& runner, const Model& whole, Drafter& drafter,
                                  const BenchmarkOptions& options, std::mt19937& random) {
  std::vector<double> ratios;
  double plain_bytes = 0;
  double drafting_bytes = 0;
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    BenchmarkTrial plain(runner, whole, random);
    BenchmarkTrial drafting(runner, whole, random, {}, &drafter);
    plain.start_decoding(1, options.decode_context);
    drafting.start_decoding(1, options.decode_context);
    for (int step = 0; step < options.decode_steps; ++step) {
      const double seconds = plain.timed_step();
      ratios.push_back(drafting.timed_step() / seconds);
    }
    plain_bytes += plain.take_outcome("plain").bytes();
    drafting_bytes += drafting.take_outcome("drafting").bytes();
  }
  return {runner.sizes().limits.max_drafts, median(std::move(ratios)), drafting_bytes / plain_bytes};
}

CaseProfile::Projection project(const Outcome& outcome, double seconds_between_replays) {
  const double barrier_seconds =
      static_cast<double>(outcome.profile.barriers) * CaseProfile::kProjectedBarrierSeconds;
  double serial_seconds = seconds_between_replays;
  double seconds = seconds_between_replays + barrier_seconds;
  for (const StageProfile& stage : outcome.profile.stages) {
    serial_seconds += stage.serial_seconds;
    seconds += stage.projected_seconds;
  }
  return {outcome.tokens / seconds, outcome.bytes() / seconds, serial_seconds / seconds,
          barrier_seconds / seconds};
}

CaseProfile summarize_profile(const Outcome& outcome, const std::optional<Peaks>& peaks, int threads) {
  const Profile& profile = outcome.profile;
  CaseProfile summary;
  double other_seconds = outcome.seconds - profile.waiting_seconds;
  for (const auto& [kind, seconds] : profile.seconds) {
    CaseProfile::Part& part = summary.parts.emplace_back();
    part = {std::string(kind), seconds / outcome.seconds};
    double min_seconds = 0;
    for (const OpCost& cost : outcome.costs)
      min_seconds += peaks && cost.kind == kind ? cost.min_seconds(*peaks) : 0;
    if (min_seconds > 0) part.share_of_roofline = min_seconds / seconds;
    other_seconds -= seconds;
  }
  summary.parts.push_back({"waiting at barriers", profile.waiting_seconds / outcome.seconds});
  summary.parts.push_back({"between replays", other_seconds / outcome.seconds});
  std::ranges::sort(summary.parts, std::greater{}, &CaseProfile::Part::share);
  for (const StageProfile& stage : profile.stages) {
    // The other threads wait while a serial stage runs, so all of its time counts.
    const double seconds = stage.serial_seconds + (stage.seconds - stage.serial_seconds) / profile.threads;
    summary.stages.push_back(
        {stage.name, seconds / outcome.seconds, stage.min_width, stage.max_width, stage.streams_weights});
    summary.serial_share += stage.serial_seconds / outcome.seconds;
  }
  if (profile.threads == threads) summary.projection = project(outcome, other_seconds);
  summary.barriers_per_step = static_cast<double>(profile.barriers) / outcome.steps;
  // In a step, each layer attends once or applies the delta rule once.
  const auto layer_steps = std::ranges::count(outcome.costs, kAttentionKind, &OpCost::kind) +
                           std::ranges::count(outcome.costs, kind_of(op::DeltaRule{}), &OpCost::kind);
  summary.barriers_per_layer = static_cast<double>(profile.barriers) / static_cast<double>(layer_steps);
  return summary;
}

// A CaseTimer runs the cases on one loaded model, and avoids prefilling where it can.
class CaseTimer {
 public:
  CaseTimer(ModelRunner& runner, const Model& whole, std::span<BenchmarkBaseline> baselines,
            const BenchmarkOptions& options, std::mt19937& random)
      : runner_(runner), whole_(whole), baselines_(baselines), options_(options), random_(random) {}

  Outcome prefill(int tokens) {
    return best_of_repeats([&] {
      begin_trial();
      trial_->prefill(tokens, options_.score_prompts);
      return trial_->take_outcome(fmt::format("prefill {}", tokens));
    });
  }

  // The repeats are consecutive runs of steps. With `prefilled`, decoding continues from the prompt that was
  // timed last.
  Outcome decode(DecodeCase decode, bool prefilled) {
    if (!prefilled) {
      begin_trial();
      trial_->start_decoding(decode.batch, decode.context.value_or(options_.decode_context));
    }
    std::string name = fmt::format("decode, batch {}", decode.batch);
    if (decode.context) name += fmt::format(" at {}", *decode.context);
    return best_of_repeats([&] {
      for (int step = 0; step < options_.decode_steps; ++step) trial_->timed_step();
      return trial_->take_outcome(name);
    });
  }

 private:
  void begin_trial() {
    trial_.emplace(runner_, whole_, random_, baselines_);
    if (options_.profile) trial_->start_profiling();
  }

  template <typename Run>
  Outcome best_of_repeats(Run run) {
    Outcome best;
    double seconds = 0;
    for (int repeat = 0; repeat < options_.repeats && seconds < kEnoughSeconds; ++repeat) {
      Outcome outcome = run();
      seconds += outcome.seconds;
      if (outcome.figures.tokens_per_second > best.figures.tokens_per_second) best = std::move(outcome);
    }
    for (BenchmarkBaseline& baseline : baselines_)
      best.figures.*baseline.gain = median(std::exchange(baseline.time_ratios, {})) - 1;
    return best;
  }

  ModelRunner& runner_;
  const Model& whole_;
  std::span<BenchmarkBaseline> baselines_;
  const BenchmarkOptions& options_;
  std::mt19937& random_;
  std::optional<BenchmarkTrial> trial_;
};

double roofline_of(const Outcome& outcome, const Peaks& peaks) {
  double seconds = 0;
  for (const OpCost& cost : outcome.costs) seconds += cost.min_seconds(peaks);
  return outcome.tokens / seconds;
}

// Returns the prefill cases and then the decode cases. Calls `recent_peaks` before each.
std::vector<Outcome> time_cases(CaseTimer timer, const BenchmarkOptions& options,
                                const std::function<std::optional<Peaks>()>& recent_peaks) {
  const auto timed = [&](const auto& run) {
    const std::optional<Peaks> peaks = recent_peaks();
    Outcome outcome = run();
    if (peaks) outcome.figures.recent_roofline_tokens_per_second = roofline_of(outcome, *peaks);
    return outcome;
  };
  std::vector<Outcome> outcomes(options.prefill.size() + options.decode.size());
  const std::span decoded = std::span(outcomes).subspan(options.prefill.size());
  for (std::size_t index = 0; index < options.prefill.size(); ++index) {
    outcomes[index] = timed([&] { return timer.prefill(options.prefill[index]); });
    const auto continuation = std::ranges::find_if(options.decode, [&](const DecodeCase& decode) {
      const bool is_timed = decoded[&decode - options.decode.data()].tokens > 0;
      return !is_timed && decode.batch == 1 &&
             decode.context.value_or(options.decode_context) == options.prefill[index];
    });
    if (continuation != options.decode.end())
      decoded[continuation - options.decode.begin()] =
          timed([&] { return timer.decode(*continuation, true); });
  }
  for (std::size_t index = 0; index < options.decode.size(); ++index) {
    if (decoded[index].tokens > 0) continue;
    decoded[index] = timed([&] { return timer.decode(options.decode[index], false); });
  }
  return outcomes;
}

void check_caches(const SchedulerLimits& limits, const EngineOptions& engine,
                  const BenchmarkOptions& options) {
  for (const DecodeCase decode : options.decode) {
    const int length = longest_decode(engine, options, decode);
    const int window_blocks =
        limits.window == 0 ? 0 : kv_blocks_for(std::min(length, limits.window + kKvBlockSize));
    if (limits.kv_blocks / decode.batch < kv_blocks_for(length) ||
        limits.window_blocks / decode.batch < window_blocks)
      fail("--decode-batches {}: the KV cache is too small for it", decode.batch);
    if (limits.max_sequences < decode.batch)
      fail("--decode-batches {}: the state cache is too small for it", decode.batch);
  }
}

}  // namespace

BenchmarkReport run_benchmark(const std::filesystem::path& folder, EngineOptions engine,
                              const BenchmarkOptions& options, const std::function<void()>& loaded) {
  check_options(engine, options);
  int sequences = 1;
  int length = engine.speculation ? longest_decode(engine, options, {}) : 1;
  for (const int tokens : options.prefill) length = std::max(length, tokens + 1);
  for (const DecodeCase decode : options.decode) {
    sequences = std::max(sequences, decode.batch);
    length = std::max(length, longest_decode(engine, options, decode));
  }
  engine.max_num_seqs = sequences;
  engine.max_model_len = length;

  BenchmarkReport report{.processor = this_machine().processor, .threads = thread_count(engine)};
  const Config config = Config::of_model(folder, engine.hf_overrides);
  ModelRunner runner(folder, config, engine);
  // However the ranks divide it, the roofline is that of the whole model on all threads.
  Shard whole(open_model(folder, config, load_options(engine)), engine, runner.sizes().limits, 1,
              {.fuse = engine.fuse_experts});
  whole.model.program = whole.compile_on(runner.backend()).program;
  const Program& program = whole.model.program;
  report.isa = runner.backend().name();
  report.cache_type = name_of(cache_type(runner.model().program));
  report.weight_bytes = program.weight_bytes();
  report.kv_cache_bytes = whole.cache_row_bytes().kv_cache_bytes(runner.sizes().limits);
  std::vector<BenchmarkBaseline> baselines = load_baselines(folder, config, engine, options);
  check_caches(runner.sizes().limits, engine, options);
  for (const BenchmarkBaseline& baseline : baselines)
    check_caches(baseline.runner.sizes().limits, engine, options);
  if (loaded) loaded();

  const Profiler* const profiler = runner.backend().profiler();
  if (profiler != nullptr) {
    report.pinned = !runner.backend().thread_pool()->places().front().hardware_threads.empty();
    report.weight_streaming = profiler->weight_streaming();
    report.huge_page_share = huge_page_share();
    if (options.roofline) report.peaks.emplace();
  }
  const auto recent_peaks = [&, due = Clock::time_point::min(), recent = std::optional<Peaks>()]() mutable {
    if (!report.peaks || Clock::now() < due) return recent;
    recent = profiler->measure_peaks(report.threads);
    for (const auto peak : {&Peaks::read_bytes, &Peaks::int8_macs, &Peaks::float_macs, &Peaks::bf16_macs,
                            &Peaks::attention_macs})
      (*report.peaks).*peak = std::max((*report.peaks).*peak, (*recent).*peak);
    due = Clock::now() + kPeakInterval;
    return recent;
  };
  std::mt19937 random;
  std::vector<Outcome> outcomes =
      time_cases({runner, whole.model, baselines, options, random}, options, recent_peaks);
  if (const std::unique_ptr<Drafter> drafter = make_drafter(runner, engine))
    report.draft_step = compare_draft_steps(runner, whole.model, *drafter, options, random);

  for (Outcome& outcome : outcomes) {
    if (report.peaks) outcome.figures.roofline_tokens_per_second = roofline_of(outcome, *report.peaks);
    if (options.profile) outcome.figures.profile = summarize_profile(outcome, report.peaks, report.threads);
    report.cases.push_back(std::move(outcome.figures));
  }
  return report;
}

}  // namespace moesaic
