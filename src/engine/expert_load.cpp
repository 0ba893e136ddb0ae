#include "engine/expert_load.h"

#include <algorithm>
#include <new>
#include <utility>

namespace moesaic {
namespace {

constexpr std::chrono::seconds kReadInterval{1};
constexpr int kMinOverlappedSteps = 32;  // between two reads

}  // namespace

void add_to(ExpertCounts& total, const ExpertCounts& part) {
  total.resize(std::max(total.size(), part.size()));
  for (std::size_t layer = 0; layer < part.size(); ++layer) {
    total[layer].resize(std::max(total[layer].size(), part[layer].size()));
    for (std::size_t expert = 0; expert < part[layer].size(); ++expert)
      total[layer][expert] += part[layer][expert];
  }
}

ExpertLoadSnapshot::ExpertLoadSnapshot(std::function<ExpertCounts()> read) : read_(std::move(read)) {
  refresh();
}

void ExpertLoadSnapshot::end_step(bool idle, bool next_in_flight) {
  if (++steps_since_read_ < kMinOverlappedSteps && next_in_flight) return;
  if (idle || std::chrono::steady_clock::now() - last_read_ >= kReadInterval) refresh();
}

void ExpertLoadSnapshot::refresh() {
  try {
    ExpertCounts counts = read_();
    last_read_ = std::chrono::steady_clock::now();
    steps_since_read_ = 0;
    const std::lock_guard lock(mutex_);
    counts_.swap(counts);
  } catch (const std::bad_alloc&) {
    // A later step brings the counts up to date.
  }
}

ExpertCounts ExpertLoadSnapshot::get() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

}  // namespace moesaic
