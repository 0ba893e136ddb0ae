#include "engine/expert_load.h"

#include <algorithm>
#include <new>
#include <utility>

namespace moesaic {

void add_to(ExpertCounts& total, const ExpertCounts& part) {
  total.resize(std::max(total.size(), part.size()));
  for (std::size_t layer = 0; layer < part.size(); ++layer) {
    total[layer].resize(std::max(total[layer].size(), part[layer].size()));
    for (std::size_t expert = 0; expert < part[layer].size(); ++expert)
      total[layer][expert] += part[layer][expert];
  }
}

ExpertLoadSnapshot::ExpertLoadSnapshot(std::function<ExpertCounts()> read) : read_(std::move(read)) {
  refresh(true);
}

void ExpertLoadSnapshot::refresh(bool idle) {
  const auto now = std::chrono::steady_clock::now();
  if (!idle && now - last_read_ < std::chrono::seconds(1)) return;
  try {
    ExpertCounts counts = read_();
    last_read_ = now;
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
