#pragma once

#include <cstddef>

namespace moesaic {

inline constexpr std::size_t kCacheLine = 64;

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace moesaic
