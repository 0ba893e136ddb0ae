#include "server/metrics/metrics.h"

#include <fmt/core.h>
#include <prometheus/histogram.h>

#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "program/kv_block.h"
#include "server/metrics/exposition.h"

namespace moesaic {
namespace {

using prometheus::Histogram;
using Bounds = Histogram::BucketBoundaries;

// The buckets have vLLM's bounds, which dashboards select by value.
Bounds first_token_bounds() {
  return {.001, .005, .01, .02, .04, .06, .08, .1, .25, .5,  .75,
          1,    2.5,  5,   7.5, 10,  20,  40,  80, 160, 640, 2560};
}

Bounds token_gap_bounds() {
  return {.01, .025, .05, .075, .1, .15, .2, .3, .4, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

Bounds request_time_bounds() {
  return {.3, .5, .8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

Bounds step_token_bounds() { return {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384}; }

// Returns 1, 2, 5, 10, 20, 50 and so on.
Bounds count_bounds(int largest) {
  Bounds bounds;
  for (double scale = 1; scale <= largest; scale *= 10) {
    for (const double digit : {1, 2, 5}) {
      if (digit * scale <= largest) bounds.push_back(digit * scale);
    }
  }
  return bounds;
}

double seconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

// The labels are in the order of FinishReason.
constexpr std::array kFinishReasons{"stop", "length", "abort", "error"};

void add_engine_load(Exposition& exposition, const SchedulerStats& load) {
  exposition.gauge("num_requests_running", "Sequences in the running batch.", load.running);
  exposition.gauge("num_requests_waiting", "Sequences waiting to run.", load.waiting);
  exposition.counter("num_preemptions_total", "Sequences that gave up their KV cache.", load.preemptions);
  for (const char* name : {"kv_cache_usage_perc", "gpu_cache_usage_perc"}) {
    exposition.gauge(name, "Share of the fullest cache group in use, from 0 to 1.", load.cache_usage());
  }
  for (const auto& [group, usage] :
       {std::pair("full", load.kv_blocks), std::pair("sliding_window", load.window_blocks),
        std::pair("recurrent", load.state_slots)}) {
    if (usage.total == 0) continue;
    exposition.gauge("kv_cache_group_usage_perc", "Share of a cache group in use, from 0 to 1.",
                     usage.share(), {{"group", group}});
  }
  if (load.state_slots.total > 0)
    exposition.gauge("num_state_snapshots", "Recurrent states in the prefix cache.",
                     static_cast<double>(load.snapshots));
  for (const char* name : {"prefix_cache_queries_total", "gpu_prefix_cache_queries_total"}) {
    exposition.counter(name, "Prompt tokens looked up in the prefix cache.", load.prefix_queries);
  }
  for (const char* name : {"prefix_cache_hits_total", "gpu_prefix_cache_hits_total"}) {
    exposition.counter(name, "Prompt tokens found in the prefix cache.", load.prefix_hits);
  }
}

void add_speculation(Exposition& exposition, const SchedulerStats& load, int draft_tokens) {
  exposition.counter("spec_decode_num_drafts_total", "Drafts verified.", load.drafts);
  exposition.counter("spec_decode_num_draft_tokens_total", "Draft tokens verified.", load.draft_tokens);
  exposition.counter("spec_decode_num_accepted_tokens_total", "Draft tokens accepted.", load.accepted_tokens);
  for (int position = 0; position < draft_tokens; ++position) {
    exposition.counter("spec_decode_num_accepted_tokens_per_pos_total", "Draft tokens accepted, by position.",
                       load.accepted_by_position.at(position), {{"position", std::to_string(position)}});
  }
}

void add_cache_settings(Exposition& exposition, const SchedulerStats& load, const EngineOptions& options) {
  exposition.info("cache_config_info", "Settings of the KV cache.",
                  {{"block_size", std::to_string(kKvBlockSize)},
                   {"cache_dtype", options.kv_cache_dtype},
                   {"enable_prefix_caching", options.enable_prefix_caching ? "True" : "False"},
                   {"gpu_memory_utilization", fmt::format("{}", options.gpu_memory_utilization)},
                   {"num_gpu_blocks", std::to_string(load.kv_blocks.total)}});
}

}  // namespace

struct Metrics::Series {
  // The caller must hold `step_mutex`.
  void close_step() {
    if (open_step_tokens > 0) step_tokens.Observe(static_cast<double>(std::exchange(open_step_tokens, 0)));
  }

  const int context;

  std::atomic<std::int64_t> prompt_total{0};
  std::atomic<std::int64_t> generated_total{0};
  std::array<std::atomic<std::int64_t>, kFinishReasons.size()> finished{};

  Histogram first_token_time{first_token_bounds()};
  Histogram token_gap{token_gap_bounds()};
  Histogram mean_token_gap{token_gap_bounds()};
  Histogram total_time{request_time_bounds()};
  Histogram queue_time{request_time_bounds()};
  Histogram prefill_time{request_time_bounds()};
  Histogram decode_time{request_time_bounds()};
  Histogram inference_time{request_time_bounds()};
  Histogram prompt_tokens{count_bounds(context)};
  Histogram generated_tokens{count_bounds(context)};
  Histogram max_generated_tokens{count_bounds(context)};
  Histogram max_tokens{count_bounds(context)};
  Histogram samples{count_bounds(20)};
  Histogram step_tokens{step_token_bounds()};

  std::mutex step_mutex;
  std::int64_t open_step = 0;
  std::size_t open_step_tokens = 0;
};

Metrics::Metrics(const TextModel& model, const std::string& model_name)
    : model_(model), model_name_(model_name) {
  for (const int replica : model.engine().replicas())
    series_[replica].reset(new Series{.context = model.info().max_model_len});
}

Metrics::~Metrics() = default;

void Metrics::count_step_tokens(int replica, std::int64_t step, std::size_t tokens) {
  Series& series = *series_.at(replica);
  const std::lock_guard lock(series.step_mutex);
  if (std::exchange(series.open_step, step) != step) series.close_step();
  series.open_step_tokens += tokens;
}

void Metrics::count_output(const ChoiceProgress& choice, std::size_t tokens, ChoiceProgress::Time time) {
  Series& series = *series_.at(choice.replica);
  if (choice.first_output) {
    series.token_gap.Observe(seconds(time - choice.last_output));
  } else {
    series.first_token_time.Observe(seconds(time - choice.arrived));
    series.prompt_total += static_cast<std::int64_t>(choice.prompt_tokens);
  }
  series.generated_total += static_cast<std::int64_t>(tokens);
}

void Metrics::count_finish(const ChoiceProgress& choice, FinishReason reason) {
  Series& series = *series_.at(choice.replica);
  ++series.finished.at(static_cast<std::size_t>(reason));
  if (reason == FinishReason::Abort || reason == FinishReason::Error) return;

  const ChoiceProgress::Time scheduled = choice.scheduled.value_or(choice.arrived);
  const double decoding = seconds(choice.last_output - *choice.first_output);
  const auto generated = static_cast<double>(choice.generated_tokens);
  series.total_time.Observe(seconds(choice.last_output - choice.arrived));
  series.queue_time.Observe(seconds(scheduled - choice.arrived));
  series.prefill_time.Observe(seconds(*choice.first_output - scheduled));
  series.decode_time.Observe(decoding);
  series.inference_time.Observe(seconds(choice.last_output - scheduled));
  series.mean_token_gap.Observe(generated > 1 ? decoding / (generated - 1) : 0);
  series.prompt_tokens.Observe(static_cast<double>(choice.prompt_tokens));
  series.generated_tokens.Observe(generated);
  series.max_tokens.Observe(choice.max_tokens);
}

void Metrics::count_samples(int replica, int samples, std::size_t max_generated_tokens) {
  Series& series = *series_.at(replica);
  series.samples.Observe(samples);
  series.max_generated_tokens.Observe(static_cast<double>(max_generated_tokens));
}

Metrics::TokenTotals Metrics::token_totals(int replica) const {
  const Series& series = *series_.at(replica);
  return {series.prompt_total, series.generated_total};
}

std::string Metrics::text() {
  Exposition exposition(model_name_);
  for (const int replica : model_.engine().replicas()) add_replica(exposition, replica);
  return exposition.text();
}

void Metrics::add_replica(Exposition& exposition, int replica) {
  Series& series = *series_.at(replica);
  const SchedulerStats load = model_.engine().stats(replica);
  const EngineOptions& options = model_.engine_options();
  if (const std::lock_guard lock(series.step_mutex); load.running == 0) series.close_step();

  exposition.select_engine(replica);
  add_engine_load(exposition, load);
  add_cache_settings(exposition, load, options);
  if (options.speculation) add_speculation(exposition, load, options.speculation->tokens);

  exposition.counter("prompt_tokens_total", "Prompt tokens processed.", series.prompt_total);
  exposition.counter("generation_tokens_total", "Tokens generated.", series.generated_total);
  for (std::size_t reason = 0; reason < kFinishReasons.size(); ++reason) {
    exposition.counter("request_success_total", "Sequences finished.", series.finished[reason],
                       {{"finished_reason", kFinishReasons[reason]}});
  }

  exposition.histogram("time_to_first_token_seconds", "From arrival to the first token.",
                       series.first_token_time);
  for (const char* name : {"inter_token_latency_seconds", "time_per_output_token_seconds"}) {
    exposition.histogram(name, "Between the steps of a sequence.", series.token_gap);
  }
  exposition.histogram("request_time_per_output_token_seconds",
                       "A sequence's mean time for each token but the first.", series.mean_token_gap);
  exposition.histogram("e2e_request_latency_seconds", "From arrival to the last token.", series.total_time);
  exposition.histogram("request_queue_time_seconds", "From arrival to the first step.", series.queue_time);
  exposition.histogram("request_prefill_time_seconds", "From the first step to the first token.",
                       series.prefill_time);
  exposition.histogram("request_decode_time_seconds", "From the first token to the last.",
                       series.decode_time);
  exposition.histogram("request_inference_time_seconds", "From the first step to the last token.",
                       series.inference_time);
  exposition.histogram("request_prompt_tokens", "Prompt tokens of a sequence.", series.prompt_tokens);
  exposition.histogram("request_generation_tokens", "Tokens generated for a sequence.",
                       series.generated_tokens);
  exposition.histogram("request_max_num_generation_tokens", "Tokens generated for a prompt's longest sample.",
                       series.max_generated_tokens);
  exposition.histogram("request_params_max_tokens", "The request's max_tokens.", series.max_tokens);
  exposition.histogram("request_params_n", "The request's n.", series.samples);
  exposition.histogram("iteration_tokens_total",
                       "Tokens that a step generated, and those of the prompts it completed.",
                       series.step_tokens);
}

}  // namespace moesaic
