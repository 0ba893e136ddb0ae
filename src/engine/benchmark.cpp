#include "engine/benchmark.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backend/cpu/instruction_sets.h"
#include "core/error.h"
#include "core/machine.h"
#include "engine/benchmark_trial.h"
#include "engine/drafters.h"

namespace moesaic {
namespace {

using Outcome = BenchmarkTrial::Outcome;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

void check_options(const EngineOptions& engine, const BenchmarkOptions& options) {
  if (options.fusion_gain && !engine.fuse_experts) fail("--fusion-gain cannot go with --no-fuse-experts");
  if (options.replay_gain && engine.enforce_eager) fail("--replay-gain cannot go with --enforce-eager");
  if (engine.speculation && engine.speculation->method != SpeculationOptions::Method::Mtp)
    fail("--speculative-config: only MTP can be timed, since random tokens hold no n-grams to draft from");
}

// The most tokens that a decoding sequence comes to. While the later prompts of a batch are read, the first
// may decode a token a step; and now and then a draft is right by chance.
int longest_decode(const EngineOptions& engine, const BenchmarkOptions& options, int batch) {
  const int head_start =
      batch * (options.decode_context + 1) / std::max(1, engine.max_num_batched_tokens - batch) + 2;
  const int drafts = engine.speculation ? engine.speculation->tokens : 0;
  return options.decode_context + head_start + options.decode_steps * (1 + drafts) + drafts;
}

std::vector<BenchmarkRival> load_rivals(const std::filesystem::path& folder, const Config& config,
                                        const EngineOptions& engine, const BenchmarkOptions& options) {
  EngineOptions unfused = engine;
  unfused.fuse_experts = false;
  EngineOptions eager = engine;
  eager.enforce_eager = true;
  std::vector<BenchmarkRival> rivals;
  if (options.fusion_gain) rivals.push_back({&BenchmarkCase::fusion_gain, Runner(folder, config, unfused)});
  if (options.replay_gain) rivals.push_back({&BenchmarkCase::replay_gain, Runner(folder, config, eager)});
  return rivals;
}

// The two trials write over each other's pages, which changes no step's work.
DraftStepCost compare_draft_steps(Runner& runner, Drafter& drafter, const BenchmarkOptions& options,
                                  std::mt19937& random) {
  std::vector<double> ratios;
  double plain_bytes = 0;
  double drafting_bytes = 0;
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    BenchmarkTrial plain(runner, random);
    BenchmarkTrial drafting(runner, random, {}, &drafter);
    plain.start_decoding(1, options.decode_context);
    drafting.start_decoding(1, options.decode_context);
    for (int step = 0; step < options.decode_steps; ++step) {
      const double seconds = plain.timed_step();
      ratios.push_back(drafting.timed_step() / seconds);
    }
    plain_bytes += plain.outcome("plain", options.decode_steps).bytes();
    drafting_bytes += drafting.outcome("drafting", options.decode_steps).bytes();
  }
  return {runner.sizes().limits.max_drafts, median(std::move(ratios)), drafting_bytes / plain_bytes};
}

}  // namespace

BenchmarkReport run_benchmark(const std::filesystem::path& folder, EngineOptions engine,
                              const BenchmarkOptions& options) {
  check_options(engine, options);
  const int batch = std::ranges::max(options.decode_batches);
  const int decode_length = longest_decode(engine, options, batch);
  engine.max_num_seqs = batch;
  engine.max_model_len = std::max(std::ranges::max(options.prefill) + 1, decode_length);

  BenchmarkReport report{.processor = this_machine().processor, .threads = thread_count(engine)};
  const Config config = Config::of_model(folder, engine.hf_overrides);
  Runner runner(folder, config, engine);
  const Program& program = runner.model().program;
  report.isa = runner.backend().name();
  report.cache_type = name_of(runner.model().half_type);
  report.weight_bytes = program.weight_bytes();
  report.kv_cache_bytes = program.cache_bytes_per_page() * runner.sizes().limits.pages;
  if (runner.sizes().limits.pages < batch * pages_for(decode_length))
    fail("--decode-batches {}: the KV cache is too small for it", batch);
  std::vector<BenchmarkRival> rivals = load_rivals(folder, config, engine, options);

  std::mt19937 random;
  std::vector<Outcome> outcomes;
  if (options.roofline && engine.device == Device::Cpu) report.peaks.emplace();
  const auto measure = [&](auto run) {
    // Beside each case, since the speed of a shared host drifts.
    if (report.peaks)
      cpu::raise_peaks(*report.peaks, *cpu::find_instruction_set(engine.isa).kernels, report.threads);
    Outcome& best = outcomes.emplace_back();
    for (int repeat = 0; repeat < options.repeats; ++repeat) {
      BenchmarkTrial trial(runner, random, rivals);
      Outcome outcome = run(trial);
      if (outcome.figures.tokens_per_second > best.figures.tokens_per_second) best = std::move(outcome);
    }
    for (BenchmarkRival& rival : rivals)
      best.figures.*rival.gain = median(std::exchange(rival.time_ratios, {})) - 1;
  };
  for (const int tokens : options.prefill)
    measure([&](BenchmarkTrial& trial) { return trial.prefill(tokens, options.score_prompts); });
  for (const int size : options.decode_batches) {
    measure([&](BenchmarkTrial& trial) {
      return trial.decode(size, options.decode_context, options.decode_steps);
    });
  }
  if (const std::unique_ptr<Drafter> drafter = make_drafter(runner, engine))
    report.draft_step = compare_draft_steps(runner, *drafter, options, random);

  for (Outcome& outcome : outcomes) {
    if (report.peaks) {
      double seconds = 0;
      for (const OpCost& cost : outcome.costs) seconds += cost.least_seconds(*report.peaks);
      outcome.figures.roofline_tokens_per_second = outcome.tokens / seconds;
    }
    report.cases.push_back(std::move(outcome.figures));
  }
  return report;
}

}  // namespace moesaic
