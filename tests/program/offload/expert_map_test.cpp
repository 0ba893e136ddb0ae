#include "program/offload/expert_map.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

namespace moesaic {
namespace {

std::vector<int> device_experts(const ExpertMap& map, IndexRange held) {
  std::vector<int> experts;
  for (int expert = 0; expert < held.count; ++expert) {
    if (map.on_device(expert)) experts.push_back(held.first + expert);
  }
  return experts;
}

// Routes steps of 8 pairs by these odds, makes the swaps that the map asks for, and returns their number.
int follow(ExpertMap& map, const std::vector<double>& odds, int steps) {
  std::mt19937 random(steps);
  std::discrete_distribution<int> choose(odds.begin(), odds.end());
  int swaps = 0;
  for (int step = 0; step < steps; ++step) {
    std::vector<std::int32_t> offsets(odds.size() + 1);
    for (int pair = 0; pair < 8; ++pair) ++offsets[1 + choose(random)];
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    map.note_load(offsets);
    if (const std::optional<ExpertMap::Swap> swap = map.best_swap()) {
      map.set_on_device(swap->evicted, false);
      map.set_on_device(swap->incoming, true);
      ++swaps;
    }
  }
  return swaps;
}

TEST(ExpertMap, RanksTogetherStartWithTheExpertsOfOneAndShareThemEvenly) {
  const std::vector<std::int64_t> even(128);
  for (int resident = 0; resident <= 128; ++resident) {
    std::vector<int> together;
    for (int rank = 0; rank < 4; ++rank) {
      const IndexRange held{32 * rank, 32};
      const std::vector<int> own = device_experts(ExpertMap(held, resident, even), held);
      EXPECT_NEAR(own.size(), resident / 4.0, 2) << resident;
      together.insert(together.end(), own.begin(), own.end());
    }
    ASSERT_EQ(std::ssize(together), resident);
    ASSERT_EQ(together, device_experts(ExpertMap({0, 128}, resident, even), {0, 128}));
  }
}

TEST(ExpertMap, FollowsALoadThatMoves) {
  ExpertMap map({0, 64}, 3, std::vector<std::int64_t>(64));
  for (const std::vector<int>& busy : {std::vector{5, 6, 60}, {1, 6, 33}}) {
    std::vector<double> odds(64, 1);
    for (const int expert : busy) odds[expert] = 6;
    EXPECT_LE(follow(map, odds, 3000), 3);
    EXPECT_EQ(device_experts(map, {0, 64}), busy);
  }
}

TEST(ExpertMap, SeldomSwapsEquals) {
  ExpertMap map({0, 64}, 20, std::vector<std::int64_t>(64));
  EXPECT_LE(follow(map, std::vector<double>(64, 1), 10000), 20);
}

}  // namespace
}  // namespace moesaic
