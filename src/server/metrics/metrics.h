#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "generate/text_model.h"
#include "sched/request.h"

namespace moesaic {

class Exposition;

// How far one choice has come. vLLM's metrics count each choice as a request.
struct ChoiceProgress {
  using Time = std::chrono::steady_clock::time_point;

  Time arrived;
  int replica = 0;
  std::size_t prompt_tokens = 0;
  int max_tokens = 0;
  std::optional<Time> scheduled;
  // Metrics::count_output() keeps the rest.
  std::optional<Time> first_output;
  Time last_output;
  std::size_t generated_tokens = 0;
};

// The series of /metrics, under vLLM's names, for each replica that the engine feeds. May be used from any
// thread.
class Metrics {
 public:
  // `model` must outlive this object.
  Metrics(const TextModel& model, const std::string& model_name);
  ~Metrics();

  // Must be called from a listener of the engine, as it sums the calls that one step makes.
  void count_step_tokens(int replica, std::int64_t step, std::size_t tokens);
  // A step that ended at `time` has added `tokens` to a choice.
  void count_output(ChoiceProgress& choice, std::size_t tokens, ChoiceProgress::Time time);
  void count_finish(const ChoiceProgress& choice, FinishReason reason);
  // All the samples of a prompt have finished. They count for the replica of the first.
  void count_samples(int replica, int samples, std::size_t most_generated_tokens);

  struct TokenTotals {
    std::int64_t prompt = 0;
    std::int64_t generated = 0;
  };
  TokenTotals token_totals(int replica) const;

  // In Prometheus's text format.
  std::string text();

 private:
  struct Series;

  void add_replica(Exposition& page, int replica);

  const TextModel& model_;
  const std::string model_name_;
  std::map<int, std::unique_ptr<Series>> series_;  // by replica
};

}  // namespace moesaic
