#include "backend/cpu/kernels/attention/pair_operands.h"
#include "backend/cpu/kernels/kernels.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

// Writes [channel pair][token][2]. A 32-bit word holds one pair of 16-bit codes, or two of 8-bit codes.
template <std::size_t CodeBytes>
void gather_as_keys(const std::byte* const* entries, std::size_t start, std::size_t bytes, std::byte* part) {
  constexpr std::size_t kLine = std::size_t{kKvBlockSize} * 2 * CodeBytes;
  constexpr std::size_t kWordLines = 2 / CodeBytes;
  const auto move = [=](std::size_t token, std::size_t offset,
                        std::size_t count) __attribute__((always_inline)) {
    Ints square[kLanes];
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) {
      square[row] = Ints{};
      __builtin_memcpy(&square[row], entries[token + row] + start + offset, count);
    }
    transpose(square);
    std::byte* const to = part + offset / kWordBytes * kWordLines * kLine + token * 2 * CodeBytes;
    const std::size_t words = count / kWordBytes;
#pragma GCC unroll 16
    for (std::size_t word = 0; word < words; ++word) {
      if constexpr (CodeBytes == 2) {
        store(square[word], to + word * kLine);
      } else {
        store_u16(square[word] & 0xFFFF, to + 2 * word * kLine);
        store_u16(Ints(Unsigneds(square[word]) >> 16), to + (2 * word + 1) * kLine);
      }
    }
  };
  for (std::size_t token = 0; token < kKvBlockSize; token += kLanes) {
    std::size_t offset = 0;
    for (; offset + kVectorBytes <= bytes; offset += kVectorBytes) move(token, offset, kVectorBytes);
    constexpr std::size_t kSquareRow = kSquareSide * CodeBytes;
    if constexpr (kSquareRow < kVectorBytes) {
      for (; offset < bytes; offset += kSquareRow) move(token, offset, kSquareRow);
    }
  }
}

// Writes [square][token pair][channel][2].
template <std::size_t CodeBytes>
void gather_as_values(const std::byte* const* entries, std::size_t start, std::size_t dim, std::byte* part) {
  for (std::size_t token = 0; token < kKvBlockSize; token += 2) {
    const std::byte* const even = entries[token] + start;
    const std::byte* const odd = entries[token + 1] + start;
    for (std::size_t channel = 0; channel < dim; channel += kLanes) {
      const std::size_t in_square = channel % kSquareSide;
      std::byte* const to = part + ((channel - in_square + token) * kSquareSide + 2 * in_square) * CodeBytes;
      if constexpr (CodeBytes == 2) {
        store(Unsigneds(load_as<FloatType::Bf16>(even + 2 * channel)) >> 16 |
                  Unsigneds(load_as<FloatType::Bf16>(odd + 2 * channel)),
              to);
      } else {
        store_u16((load_i8(even + channel) & 0xFF) | (load_i8(odd + channel) & 0xFF) << 8, to);
      }
    }
  }
}

template <std::size_t CodeBytes>
void gather_codes(const CacheLayout& layout, const std::byte* const* entries, std::byte* block) {
  const std::size_t first_bytes = layout.dims[0] * CodeBytes;
  const std::size_t second_bytes = layout.dims[1] * CodeBytes;
  std::byte* const second = block + layout.part_bytes[0];
  gather_as_keys<CodeBytes>(entries, 0, first_bytes, block);
  if (layout.latent) {
    gather_as_keys<CodeBytes>(entries, first_bytes, second_bytes, second);
  } else {
    gather_as_values<CodeBytes>(entries, first_bytes, layout.dims[1], second);
  }
  for (std::size_t token = 0; token < kKvBlockSize && CodeBytes == 1; ++token) {
    const std::byte* const scales = entries[token] + first_bytes + second_bytes;
    __builtin_memcpy(block + first_bytes * kKvBlockSize + token * sizeof(float), scales, sizeof(float));
    __builtin_memcpy(second + second_bytes * kKvBlockSize + token * sizeof(float), scales + sizeof(float),
                     sizeof(float));
  }
}

}  // namespace

void gather_keys(const CacheLayout& layout, const std::byte* const* entries, std::byte* block) {
  if (layout.type == CacheType::Int8 || layout.type == CacheType::E4M3)
    return gather_codes<1>(layout, entries, block);
  gather_codes<2>(layout, entries, block);
}

// The operands of max() are in the order that lets NaN through.
void sum_positive(const float* scores, std::size_t stride, const float* weights, int heads, int n,
                  float* output) {
  constexpr int kVectors = 4;  // so that no multiply-add waits for the one before it
  for (int first = 0; first < n; first += kVectors * kLanes) {
    Floats sums[kVectors]{};
    const float* row = scores + first;
    for (int head = 0; head < heads; ++head, row += stride) {
#pragma GCC unroll 4
      for (std::size_t v = 0; v < kVectors; ++v)
        sums[v] = fma(splat(weights[head]), max(Floats{}, load<Floats>(row + v * kLanes)), sums[v]);
    }
#pragma GCC unroll 4
    for (std::size_t v = 0; v < kVectors; ++v) store(sums[v], output + first + v * kLanes);
  }
}

void softmax_pool(const float* values, const float* gates, int tokens, int n, float* output) {
  const std::size_t end = std::size_t{1} * tokens * n;
  for_each_vector(n, [=](int i, int count) {
    Floats largest = splat(-kInfinity);
    for (std::size_t at = i; at < end; at += n) largest = max(load_first(gates + at, count), largest);
    Floats sum{}, total{};
    for (std::size_t at = i; at < end; at += n) {
      const Floats weight = exp(load_first(gates + at, count) - largest);
      sum = fma(weight, load_first(values + at, count), sum);
      total += weight;
    }
    store_first(sum / total, count, output + i);
  });
}

}  // namespace moesaic::cpu::MOESAIC_ISA
