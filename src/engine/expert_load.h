#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

namespace moesaic {

// For each layer with experts, how many tokens each expert has had. It is empty if nothing has been counted.
using ExpertCounts = std::vector<std::vector<std::int64_t>>;

void add_to(ExpertCounts& total, const ExpertCounts& part);

// A copy of a model's expert counts that any thread may read. Only the engine's thread may read the model's
// own, between steps.
class ExpertLoadSnapshot {
 public:
  explicit ExpertLoadSnapshot(std::function<ExpertCounts()> read);

  // For the engine's thread. A busy engine reads the counts only once a second, since they may be on a
  // device.
  void refresh(bool idle);
  ExpertCounts get() const;

 private:
  const std::function<ExpertCounts()> read_;
  std::chrono::steady_clock::time_point last_read_;
  mutable std::mutex mutex_;  // guards `counts_`
  ExpertCounts counts_;
};

}  // namespace moesaic
