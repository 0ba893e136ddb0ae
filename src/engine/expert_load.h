#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

namespace moesaic {

// Element [layer][expert] counts the tokens routed to that expert. Only layers with experts appear, and the
// list is empty if nothing has been counted.
using ExpertCounts = std::vector<std::vector<std::int64_t>>;

void add_to(ExpertCounts& total, const ExpertCounts& part);

// This is a copy of a model's expert counts that any thread may read. Only the engine's thread may read the
// model's own, between steps.
class ExpertLoadSnapshot {
 public:
  explicit ExpertLoadSnapshot(std::function<ExpertCounts()> read);

  // Only the engine's thread may call this. A busy engine reads the counts only once a second, since they may
  // be on a device.
  void refresh(bool idle);
  ExpertCounts get() const;

 private:
  const std::function<ExpertCounts()> read_;
  std::chrono::steady_clock::time_point last_read_;
  mutable std::mutex mutex_;  // guards `counts_`
  ExpertCounts counts_;
};

}  // namespace moesaic
