#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "sched/request.h"

namespace moesaic {

// Says how far one choice has come. vLLM's metrics count each choice as a request.
struct ChoiceProgress {
  using Time = std::chrono::steady_clock::time_point;

  Time arrived;
  int replica = 0;
  std::size_t prompt_tokens = 0;
  int max_tokens = 0;
  std::optional<Time> scheduled;
  std::optional<Time> first_output;
  Time last_output;
  std::size_t generated_tokens = 0;
};

// Receives the progress of requests, for metrics, from several threads at once. The base class ignores it.
class StatLogger {
 public:
  virtual ~StatLogger() = default;

  // A replica's step has processed these tokens for one choice. A replica's steps come in order.
  virtual void count_step_tokens(int /*replica*/, std::int64_t /*step*/, std::size_t /*tokens*/) {}
  // A step that ended at `time` adds `tokens` to a choice, whose progress does not show them yet.
  virtual void count_output(const ChoiceProgress& /*choice*/, std::size_t /*tokens*/,
                            ChoiceProgress::Time /*time*/) {}
  virtual void count_finish(const ChoiceProgress& /*choice*/, FinishReason /*reason*/) {}
  // All the samples of a prompt have finished. They count for the replica of the first.
  virtual void count_samples(int /*replica*/, int /*samples*/, std::size_t /*max_generated_tokens*/) {}
};

}  // namespace moesaic
