#include "program/offload/expert_map.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace moesaic {
namespace {

// A score counts the times that the host would read the expert. It multiplies about this many rows in that
// time.
constexpr float kRowsPerRead = 16;
// The scores are halved when their mean reaches this, so that old load fades.
constexpr float kMaxMeanScore = 128;
// Two scores must be this many standard deviations apart, or chance alone would keep swapping equals.
constexpr float kDeviations = 4;

// Returns all experts, busiest first. The multiples of the golden ratio break ties, since every prefix of
// them is spread evenly.
std::vector<int> rank_by_load(std::span<const std::int64_t> load) {
  std::vector<double> turns(load.size());
  for (std::size_t i = 0; i < turns.size(); ++i)
    turns[i] = std::fmod(static_cast<double>(i) * std::numbers::phi, 1);
  std::vector<int> turn_of(load.size());
  std::iota(turn_of.begin(), turn_of.end(), 0);
  std::vector<int> experts = turn_of;
  std::ranges::sort(turn_of, {}, [&](int turn) { return turns[turn]; });
  std::ranges::sort(experts, {}, [&](int expert) { return std::pair(-load[expert], turn_of[expert]); });
  return experts;
}

}  // namespace

ExpertMap::ExpertMap(IndexRange held, int resident, std::span<const std::int64_t> load)
    : on_device_(held.count), scores_(held.count) {
  const std::vector<int> ranked = rank_by_load(load);
  for (const int expert : std::span(ranked).first(std::min<std::size_t>(resident, ranked.size()))) {
    if (held.holds(expert)) on_device_[expert - held.first] = true;
  }
}

void ExpertMap::note_load(std::span<const std::int32_t> offsets) {
  for (std::size_t expert = 0; expert < scores_.size(); ++expert) {
    const int rows = offsets[expert + 1] - offsets[expert];
    const float reads = rows == 0 ? 0 : 1 + static_cast<float>(rows - 1) / kRowsPerRead;
    scores_[expert] += reads;
    total_ += reads;
  }
  while (total_ > kMaxMeanScore * static_cast<float>(scores_.size())) {
    for (float& score : scores_) score /= 2;
    total_ /= 2;
  }
}

std::optional<ExpertMap::Swap> ExpertMap::best_swap() const {
  Swap swap{-1, -1};
  for (int expert = 0; expert < std::ssize(scores_); ++expert) {
    if (on_device_[expert]) {
      if (swap.evicted < 0 || scores_[expert] < scores_[swap.evicted]) swap.evicted = expert;
    } else if (swap.incoming < 0 || scores_[expert] > scores_[swap.incoming]) {
      swap.incoming = expert;
    }
  }
  if (swap.evicted < 0 || swap.incoming < 0) return std::nullopt;
  const float idle = scores_[swap.evicted];
  const float busy = scores_[swap.incoming];
  return busy - idle > kDeviations * std::sqrt(busy + idle) ? std::optional(swap) : std::nullopt;
}

}  // namespace moesaic
