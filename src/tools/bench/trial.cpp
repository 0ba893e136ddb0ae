#include "tools/bench/trial.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

namespace moesaic {
namespace {

template <typename Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

SchedulerLimits with_drafts(SchedulerLimits limits, int drafts) {
  limits.max_drafts = drafts;
  limits.draft_layer = drafts > 0;
  return limits;
}

}  // namespace

double BenchmarkTrial::Outcome::bytes() const {
  double total = 0;
  for (const OpCost& cost : costs) total += cost.weight_bytes + cost.cache_bytes;
  return total;
}

BenchmarkTrial::BenchmarkTrial(ModelRunner& runner, const Model& whole, std::mt19937& random,
                               std::span<BenchmarkBaseline> baselines, Drafter* drafter)
    : runner_(runner),
      whole_(whole),
      random_(random),
      baselines_(baselines),
      drafter_(drafter),
      drafts_(drafter != nullptr ? runner.sizes().limits.max_drafts : 0),
      scheduler_(with_drafts(runner.sizes().limits, drafts_)) {
  const Program& program = whole.program;
  for (const Op& op : program.graphs[static_cast<std::size_t>(whole.io.backbone)]) {
    const auto* grouping = std::get_if<op::GroupByExpert>(&op);
    if (const auto* route = std::get_if<op::Route>(&op); route != nullptr && route->grouping)
      grouping = &*route->grouping;
    if (grouping != nullptr) {
      const std::vector<std::int64_t> zeros(program[grouping->offsets].width - 1);
      expert_layers_.push_back(
          {grouping->offsets, program[grouping->experts].rows.domain == RowDomain::Tokens, zeros});
    }
  }
}

void BenchmarkTrial::prefill(int tokens, bool scored) {
  Request request = random_request(tokens, runner_.sizes().max_model_len - tokens);
  if (scored) request.prompt_logprobs = 0;
  scheduler_.add(0, std::move(request));
  while (timed_.tokens < tokens) timed_step();
}

void BenchmarkTrial::start_decoding(int batch, int context) {
  for (int id = 0; id < batch; ++id)
    scheduler_.add(id, random_request(context, runner_.sizes().max_model_len - context));
  while (std::ssize(decoding_) < batch) step(false);
}

double BenchmarkTrial::timed_step() {
  const auto load_before = runner_.expert_load();
  if (profiling_) runner_.record_into(&timed_.profile);
  const auto [batch, seconds] = step(true);
  runner_.record_into(nullptr);
  ++timed_.steps;
  timed_.seconds += seconds;
  timed_.tokens += static_cast<int>(batch->tokens.size());

  const ModelIo& io = whole_.io;
  const auto add_costs = [&](GraphId body, GraphId head, const Batch& rows,
                             const std::map<BufferId, int>& experts) {
    std::ranges::copy(step_costs(whole_.program, {body, head}, rows, experts),
                      std::back_inserter(timed_.costs));
  };
  add_costs(io.backbone, io.lm_head, *batch, count_experts(load_before));
  // With no draft accepted, each pass of the draft layer has one token.
  for (int pass = 0; pass < drafts_; ++pass) {
    const DraftIo& draft = io.draft.value();
    add_costs(draft.layer, draft.lm_head, {.tokens = {batch->tokens.front()}, .outputs = {{.row = 0}}}, {});
  }
  return seconds;
}

BenchmarkTrial::Outcome BenchmarkTrial::take_outcome(std::string name) {
  Outcome outcome = std::exchange(timed_, {});
  BenchmarkCase& measured = outcome.figures = {std::move(name), outcome.tokens / outcome.seconds};
  for (const OpCost& cost : outcome.costs) {
    measured.weight_bytes_per_second += cost.weight_bytes / outcome.seconds;
    measured.cache_bytes_per_second += cost.cache_bytes / outcome.seconds;
  }
  for (ExpertLayerLoad& expert_layer : expert_layers_) {
    if (!expert_layer.sees_every_token) continue;
    const double pairs = std::accumulate(expert_layer.timed_load.begin(), expert_layer.timed_load.end(), 0.0);
    const double busiest = static_cast<double>(std::ranges::max(expert_layer.timed_load)) / pairs;
    measured.expert_count = static_cast<int>(expert_layer.timed_load.size());
    measured.busiest_expert_share = std::max(measured.busiest_expert_share, busiest);
    std::ranges::fill(expert_layer.timed_load, 0);
  }
  for (const int used : experts_used_)
    measured.experts_per_layer_step += used / static_cast<double>(experts_used_.size());
  experts_used_.clear();
  return outcome;
}

TokenId BenchmarkTrial::random_token() {
  return std::uniform_int_distribution<TokenId>(0, runner_.model().vocabulary_size - 1)(random_);
}

Request BenchmarkTrial::random_request(int prompt_tokens, int max_tokens) {
  Request request{.prompt = std::vector<TokenId>(prompt_tokens),
                  .sampling = {.temperature = 0},
                  .max_tokens = max_tokens};
  std::ranges::generate(request.prompt, [&] { return random_token(); });
  return request;
}

BenchmarkTrial::Step BenchmarkTrial::step(bool timed) {
  Step taken;
  std::span<SampledToken> results;
  taken.seconds = seconds_for([&] { results = runner_.run(*(taken.batch = &scheduler_.next_batch())); });
  for (BenchmarkBaseline& baseline : baselines_) {
    const double seconds = seconds_for([&] { baseline.runner.run(*taken.batch); });
    if (timed) baseline.time_ratios.push_back(seconds / taken.seconds);
  }
  // Synthetic weights could settle on one token, and so on one set of experts.
  for (SampledToken& sampled : results) sampled.token = random_token();
  taken.seconds += seconds_for([&] {
    const auto [updates, draft_jobs] = scheduler_.commit(results);
    for (const RequestUpdate& update : updates) decoding_.insert(update.id);
    if (drafter_ != nullptr) drafter_->draft(draft_jobs);
    scheduler_.finish_step();
  });
  return taken;
}

// Returns the experts that had rows in the timed step, for each layer.
std::map<BufferId, int> BenchmarkTrial::count_experts(const ExpertCounts& load_before) {
  const auto load = runner_.expert_load();
  std::map<BufferId, int> by_layer;
  for (std::size_t layer = 0; layer < expert_layers_.size(); ++layer) {
    ExpertLayerLoad& expert_layer = expert_layers_[layer];
    int& used = by_layer[expert_layer.offsets];
    for (std::size_t expert = 0; expert < expert_layer.timed_load.size(); ++expert) {
      const std::int64_t rows = load[layer][expert] - load_before[layer][expert];
      expert_layer.timed_load[expert] += rows;
      if (rows > 0) ++used;
    }
    if (expert_layer.sees_every_token) experts_used_.push_back(used);
  }
  return by_layer;
}

}  // namespace moesaic
