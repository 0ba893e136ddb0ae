#include "engine/benchmark.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "backend/cpu/instruction_sets.h"
#include "core/error.h"
#include "core/machine.h"
#include "engine/roofline.h"
#include "engine/runner.h"
#include "sched/scheduler.h"

namespace moesaic {
namespace {

// Follows one expert layer's counters from step to step.
struct ExpertWatch {
  BufferId offsets;
  bool sees_every_token;
  std::span<std::int64_t> load;
  std::vector<std::int64_t> timed_load;
};

// A copy of the model that takes the same steps.
struct Rival {
  Runner runner;
  std::vector<double> time_ratios;
};

template <typename Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct Outcome {
  BenchmarkCase figures;
  int tokens = 0;
  std::vector<OpCost> costs;
};

// One run of one case.
class Trial {
 public:
  Trial(Runner& runner, Rival* rival, std::mt19937& random)
      : runner_(runner), rival_(rival), random_(random), scheduler_(runner.sizes().limits) {
    const Program& program = runner.model().program;
    for (const Op& op : program.lists[static_cast<std::size_t>(runner.model().ports.trunk)]) {
      if (const auto* grouping = std::get_if<op::GroupByExpert>(&op)) {
        const std::size_t experts = program[grouping->offsets].width - 1;
        watches_.push_back({grouping->offsets,
                            program[grouping->experts].rows.domain == RowDomain::Tokens,
                            {runner.view(grouping->load).row<std::int64_t>(0), experts},
                            std::vector<std::int64_t>(experts)});
      }
    }
  }

  Outcome prefill(int tokens) {
    add_request(0, tokens, 1);
    while (!scheduler_.idle()) timed_step();
    return result(fmt::format("prefill {}", tokens), tokens);
  }

  Outcome decode(int batch, int context, int steps) {
    for (int id = 0; id < batch; ++id) add_request(id, context, runner_.sizes().max_model_len - context);
    while (std::ssize(decoding_) < batch) step(false);
    for (int i = 0; i < steps; ++i) timed_step();
    return result(fmt::format("decode, batch {}", batch), batch * steps);
  }

 private:
  TokenId random_token() {
    return std::uniform_int_distribution<TokenId>(0, runner_.model().vocabulary_size - 1)(random_);
  }

  void add_request(RequestId id, int prompt_tokens, int max_tokens) {
    Request request{.prompt = std::vector<TokenId>(prompt_tokens),
                    .sampling = {.temperature = 0},
                    .max_tokens = max_tokens};
    std::ranges::generate(request.prompt, [&] { return random_token(); });
    scheduler_.add(id, std::move(request));
  }

  const Batch& step(bool timed) {
    const Batch* batch = nullptr;
    std::span<SampledToken> results;
    double own = seconds_for([&] { results = runner_.run(*(batch = &scheduler_.next_batch())); });
    if (rival_ != nullptr) {
      const double other = seconds_for([&] { rival_->runner.run(*batch); });
      if (timed) rival_->time_ratios.push_back(other / own);
    }
    // Synthetic weights could settle on one token, and so on one set of experts.
    for (SampledToken& sampled : results) sampled.token = random_token();
    own += seconds_for([&] {
      for (const auto& [id, update] : scheduler_.commit(results)) decoding_.insert(id);
    });
    if (timed) seconds_ += own;
    return *batch;
  }

  void timed_step() {
    for (ExpertWatch& watch : watches_) std::ranges::fill(watch.load, 0);
    const Batch& batch = step(true);

    std::map<BufferId, int> experts_used;
    for (ExpertWatch& watch : watches_) {
      const auto used = static_cast<int>(std::ssize(watch.load) - std::ranges::count(watch.load, 0));
      experts_used[watch.offsets] = used;
      if (watch.sees_every_token) experts_used_.push_back(used);
      std::ranges::transform(watch.load, watch.timed_load, watch.timed_load.begin(), std::plus{});
    }
    std::ranges::copy(step_costs(runner_.model(), batch, experts_used), std::back_inserter(costs_));
  }

  Outcome result(std::string name, int tokens) const {
    BenchmarkCase measured{std::move(name), tokens / seconds_};
    for (const OpCost& cost : costs_) measured.weight_bytes_per_second += cost.weight_bytes / seconds_;
    for (const ExpertWatch& watch : watches_) {
      if (!watch.sees_every_token) continue;
      const double pairs = std::accumulate(watch.timed_load.begin(), watch.timed_load.end(), 0.0);
      const double busiest = static_cast<double>(std::ranges::max(watch.timed_load)) / pairs;
      measured.expert_count = static_cast<int>(watch.load.size());
      measured.busiest_expert_share = std::max(measured.busiest_expert_share, busiest);
    }
    for (const int used : experts_used_)
      measured.experts_per_layer_step += used / static_cast<double>(experts_used_.size());
    return {std::move(measured), tokens, costs_};
  }

  Runner& runner_;
  Rival* rival_;

  std::mt19937& random_;
  Scheduler scheduler_;
  std::set<RequestId> decoding_;
  std::vector<ExpertWatch> watches_;
  std::vector<int> experts_used_;
  double seconds_ = 0;
  std::vector<OpCost> costs_;
};

}  // namespace

BenchmarkReport run_benchmark(const std::filesystem::path& folder, EngineOptions engine,
                              const BenchmarkOptions& options) {
  // Just enough room. While the later prompts of a batch are read, the first may decode a token a step.
  const int batch = std::ranges::max(options.decode_batches);
  const int head_start =
      batch * (options.decode_context + 1) / std::max(1, engine.max_num_batched_tokens - batch) + 2;
  engine.max_num_seqs = batch;
  engine.max_model_len = std::max(std::ranges::max(options.prefill) + 1,
                                  options.decode_context + options.decode_steps + head_start);

  BenchmarkReport report{.processor = this_machine().processor, .threads = thread_count(engine)};
  Runner runner(folder, Config::of_model(folder, engine.hf_overrides), engine);
  const Program& program = runner.model().program;
  report.isa = runner.backend().name();
  report.cache_type = name_of(runner.model().half_type);
  report.weight_bytes = program.weight_bytes();
  report.kv_cache_bytes = program.cache_bytes_per_page() * runner.sizes().limits.pages;
  if (runner.sizes().limits.pages <
      batch * pages_for(options.decode_context + options.decode_steps + head_start)) {
    fail("--decode-batches {}: the KV cache is too small for it", batch);
  }
  std::unique_ptr<Rival> unfused;
  if (options.fusion_gain) {
    if (!std::exchange(engine.fuse_experts, false)) fail("--fusion-gain cannot go with --no-fuse-experts");
    unfused =
        std::make_unique<Rival>(Rival{Runner(folder, Config::of_model(folder, engine.hf_overrides), engine)});
  }

  std::mt19937 random;
  std::vector<Outcome> outcomes;
  cpu::Peaks peaks;
  const auto measure = [&](auto run) {
    // Beside each case, since the speed of a shared host drifts.
    if (options.roofline)
      cpu::raise_peaks(peaks, *cpu::find_instruction_set(engine.isa).kernels, report.threads);
    Outcome& best = outcomes.emplace_back();
    for (int repeat = 0; repeat < options.repeats; ++repeat) {
      Trial trial(runner, unfused.get(), random);
      Outcome outcome = run(trial);
      if (outcome.figures.tokens_per_second > best.figures.tokens_per_second) best = std::move(outcome);
    }
    if (unfused) {
      std::vector<double> ratios = std::exchange(unfused->time_ratios, {});
      std::ranges::sort(ratios);
      best.figures.fusion_gain =
          std::midpoint(ratios[(ratios.size() - 1) / 2], ratios[ratios.size() / 2]) - 1;
    }
  };
  for (const int tokens : options.prefill) measure([&](Trial& trial) { return trial.prefill(tokens); });
  for (const int size : options.decode_batches) {
    measure([&](Trial& trial) { return trial.decode(size, options.decode_context, options.decode_steps); });
  }
  if (options.roofline) report.peaks = peaks;
  for (Outcome& outcome : outcomes) {
    if (options.roofline) {
      double seconds = 0;
      for (const OpCost& cost : outcome.costs) seconds += cost.least_seconds(peaks);
      outcome.figures.roofline_tokens_per_second = outcome.tokens / seconds;
    }
    report.cases.push_back(std::move(outcome.figures));
  }
  return report;
}

}  // namespace moesaic
