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
// model's own.
class ExpertLoadSnapshot {
 public:
  explicit ExpertLoadSnapshot(std::function<ExpertCounts()> read);

  // Only the engine's thread may call these two. Reading the counts waits for the device, so a busy engine
  // does it only once a second. If the next step is in flight, a read also costs the overlap, and is rarer
  // still where steps are slow.
  void refresh();
  void end_step(bool idle, bool next_in_flight);

  ExpertCounts get() const;

 private:
  const std::function<ExpertCounts()> read_;
  std::chrono::steady_clock::time_point last_read_;
  int steps_since_read_ = 0;
  mutable std::mutex mutex_;  // guards `counts_`
  ExpertCounts counts_;
};

}  // namespace moesaic
