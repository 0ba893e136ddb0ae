#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "sched/request.h"
#include "server/served_model.h"

namespace moesaic {

// How far one choice has come. vLLM's metrics count each choice as a request.
struct ChoiceProgress {
  using Time = std::chrono::steady_clock::time_point;

  Time arrived;
  std::size_t prompt_tokens = 0;
  int max_tokens = 0;
  std::optional<Time> scheduled;
  // Metrics::count_output() keeps the rest.
  std::optional<Time> first_output;
  Time last_output;
  std::size_t generated_tokens = 0;
};

// The series of /metrics, under vLLM's names. May be used from any thread.
class Metrics {
 public:
  // `model` must outlive this object.
  Metrics(const ServedModel& model, const std::string& model_name);
  ~Metrics();

  // Must be called from a listener of the engine, as it sums the calls that one step makes.
  void count_step_tokens(std::size_t tokens);
  // A step that ended at `time` has added `tokens` to a choice.
  void count_output(ChoiceProgress& choice, std::size_t tokens, ChoiceProgress::Time time);
  void count_finish(const ChoiceProgress& choice, FinishReason reason);
  // All the samples of a prompt have finished.
  void count_samples(int samples, std::size_t most_generated_tokens);

  struct TokenTotals {
    std::int64_t prompt = 0;
    std::int64_t generated = 0;
  };
  TokenTotals token_totals() const;

  // In Prometheus's text format.
  std::string text();

 private:
  struct Series;
  const ServedModel& model_;
  const std::unique_ptr<Series> series_;
};

}  // namespace moesaic
