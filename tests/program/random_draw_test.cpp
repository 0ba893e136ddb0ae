#include <gtest/gtest.h>
#include <cmath>
#include <map>

#include "program/random_draw.h"

namespace moesaic {
namespace {

TEST(RandomDraw, NeighbouringDrawsAreUniformAndIndependent) {
  constexpr int kSide = 8;
  constexpr int kPerCell = 1000;
  for (const auto& [seed_step, position_step] : {std::pair(0, 1), std::pair(1, 0), std::pair(1, -1)}) {
    std::map<std::pair<int, int>, int> cells;
    for (int i = 0; i < kSide * kSide * kPerCell; ++i) {
      const int seed = i / 250 * 2;
      const int position = i % 250 * 2 + 1;
      ++cells[{static_cast<int>(kSide * random_draw(seed, position)),
               static_cast<int>(kSide * random_draw(seed + seed_step, position + position_step))}];
    }
    ASSERT_EQ(std::ssize(cells), kSide * kSide);
    double chi_squared = 0;
    for (const auto& [cell, count] : cells) chi_squared += std::pow(count - kPerCell, 2) / kPerCell;
    EXPECT_LT(chi_squared, 113.5);  // exceeded once in 10,000, with 63 degrees of freedom
  }
}

}  // namespace
}  // namespace moesaic
