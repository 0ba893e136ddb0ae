#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace moesaic {

// For each layer with experts, how many tokens each has had. Empty if nothing has been counted.
using ExpertCounts = std::vector<std::vector<std::int64_t>>;

inline void add_to(ExpertCounts& total, const ExpertCounts& part) {
  total.resize(std::max(total.size(), part.size()));
  for (std::size_t layer = 0; layer < part.size(); ++layer) {
    total[layer].resize(std::max(total[layer].size(), part[layer].size()));
    for (std::size_t expert = 0; expert < part[layer].size(); ++expert)
      total[layer][expert] += part[layer][expert];
  }
}

}  // namespace moesaic
