#pragma once

#include "backend/cpu/kernels/products.h"

// Every matmul kernel uses these helpers to read a strip's scales and to write out its totals.
namespace moesaic::cpu::MOESAIC_ISA {

// A Plain strip is whole, and has no bias and no gating but SwiGlu, so that its loop has no tests.
template <FloatType Type, bool Plain = false, bool Gated = false>
[[gnu::flatten]] void finish_as(const MatmulBlock& block, int strip, int first_row, int rows,
                                const Floats* totals, int stride, float factor) {
  const int lane = strip * kStripVectors * kLanes;
  const Gating gating = !Plain ? block.gating : Gated ? Gating::SwiGlu : Gating::None;
  const bool gated = gating != Gating::None;
  const int column = gated ? strip * kLanes : lane;
  const int count = Plain ? kStripVectors * kLanes : block.columns - column;
  const float* bias = Plain ? nullptr : block.bias;
  const std::size_t output_stride = block.output_stride;
  std::byte* output = block.output + first_row * output_stride + column * kTypeBytes<Type>;
  for (int row = 0; row < rows; ++row, totals += stride, output += output_stride) {
    Floats first = totals[0] * factor;
    Floats second = totals[1] * factor;
    if (bias != nullptr) {
      first += load<Floats>(bias + lane);
      second += load<Floats>(bias + lane + kLanes);
    }
    if (gating == Gating::SwiGlu) first = swiglu(first, second);
    if (gating == Gating::SwiGluOai) first = swiglu_oai(first, second, block.gating_limit);
    if (gating == Gating::SwiGluClamped) first = swiglu_clamped(first, second, block.gating_limit);
    store_first<Type>(first, min(count, kLanes), output);
    if (!gated && count > kLanes)
      store_first<Type>(second, min(count - kLanes, kLanes), output + kLanes * kTypeBytes<Type>);
    // Rows are far apart, so the hardware prefetcher would miss the later stores.
    __builtin_prefetch(output + 2 * kPairBytes, 1);
  }
}

// Writes out some rows' totals for one strip. The next row's totals are `stride` vectors on.
[[gnu::noinline]] inline void finish(const MatmulBlock& block, int strip, int first_row, int rows,
                                     const Floats* totals, int stride, float factor) {
  using enum FloatType;
  const bool gated = block.gating != Gating::None;
  const bool plain = block.bias == nullptr && (!gated || block.gating == Gating::SwiGlu) &&
                     (strip + 1) * (gated ? kLanes : kStripVectors * kLanes) <= block.columns;
  const auto with = [&](auto* write) { write(block, strip, first_row, rows, totals, stride, factor); };
  switch (block.output_type) {
    case F32:
      return !plain  ? with(finish_as<F32>)
             : gated ? with(finish_as<F32, true, true>)
                     : with(finish_as<F32, true>);
    case Bf16: return plain && !gated ? with(finish_as<Bf16, true>) : with(finish_as<Bf16>);
    case F16: return plain && !gated ? with(finish_as<F16, true>) : with(finish_as<F16>);
  }
}

// This class loads the scales and zero points of each group, for Strips strips that are `gap` apart.
template <int Strips>
class Groups {
 public:
  Groups(const MatmulBlock& block, int strip, int gap)
      : block_(block),
        length_(block.format.group == 0 ? block.depth : block.format.group),
        count_(length_ == block.depth ? 1 : (block.depth + length_ - 1) / length_),
        first_(strip * count_),
        gap_(gap * count_) {}

  int count() const { return count_; }

  [[gnu::always_inline]] Group<Strips * kStripVectors> operator[](int index) const {
    Group<Strips * kStripVectors> group;
    group.index = index;
    group.begin = index * length_;
    group.end = min(block_.depth, (index + 1) * length_);
#pragma GCC unroll 8
    for (int v = 0; v < Strips * kStripVectors; ++v) {
      group.scales[v] = splat(1);
      group.zeros[v] = Floats{};
    }
    load_scales(block_.format.scales, block_.scales, first_ + index, gap_, group.scales);
    if (block_.zeros != nullptr)
      load_scales(block_.format.zeros, block_.zeros, first_ + index, gap_, group.zeros);
    return group;
  }

 private:
  const MatmulBlock& block_;
  int length_, count_;
  int first_, gap_;  // in groups
};

}  // namespace moesaic::cpu::MOESAIC_ISA
