#pragma once

#include <cmath>
#include <cstdint>
#include <span>

namespace moesaic::cpu {

// NaN ranks as minus infinity.
inline float rank_key(float value) { return std::isnan(value) ? -INFINITY : value; }

// Fills `best`, which is short, with the indices of the largest values, largest first; the lower index wins a
// tie.
inline void find_largest(std::span<const float> values, std::span<std::int32_t> best) {
  if (best.empty()) return;
  float threshold = 0;  // the key of the last of `best`, once it is full
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (index >= best.size() && !(values[index] > threshold)) continue;
    const float key = rank_key(values[index]);
    const std::size_t last = std::min(index, best.size() - 1);
    std::size_t place = last;
    for (; place > 0 && rank_key(values[best[place - 1]]) < key; --place) best[place] = best[place - 1];
    best[place] = static_cast<std::int32_t>(index);
    threshold = rank_key(values[best[last]]);
  }
}

}  // namespace moesaic::cpu
