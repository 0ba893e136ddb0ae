#include "backend/cuda/kernels/instructions.cuh"

#include <cmath>

#include "core/float_type.h"
#include "quant/minifloat.h"

// The fragment layouts are those of the PTX manual's "Matrix multiply-accumulate operation using mma
// instruction".
namespace moesaic::cuda {
namespace {

using emulator::Lanes;

float widen(FloatType type, std::uint32_t pair, int half) {
  if (type == FloatType::Bf16) return std::bit_cast<float>(half == 0 ? pair << 16 : pair & 0xFFFF0000);
  return load_float(type, reinterpret_cast<const std::byte*>(&pair) + 2 * half);
}

std::uint32_t narrow(FloatType type, float low, float high) {
  std::uint32_t pair = 0;
  store_float(type, low, reinterpret_cast<std::byte*>(&pair));
  store_float(type, high, reinterpret_cast<std::byte*>(&pair) + 2);
  return pair;
}

struct Int8Elements {
  using Sum = int;
  using Wide = int;
  static constexpr int kPerWord = 4;
  static int at(std::uint32_t word, int index) { return static_cast<std::int8_t>(word >> 8 * index); }
  static int round(int sum) { return sum; }
};

template <FloatType kType>
struct HalfElements {
  using Sum = float;
  using Wide = double;
  static constexpr int kPerWord = 2;
  static double at(std::uint32_t word, int index) { return widen(kType, word, index); }
  // Tensor cores round toward zero.
  static float round(double sum) {
    return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(sum) >> 29 << 29));
  }
};

template <Encoding kEncoding>
struct Fp8Elements : HalfElements<FloatType::F16> {
  static constexpr int kPerWord = 4;
  static double at(std::uint32_t word, int index) {
    static const std::array<float, 256> values = [] {
      std::array<float, 256> all{};
      for (int code = 0; code < 256; ++code)
        all[code] = (kEncoding == Encoding::E4M3 ? kE4M3 : kE5M2).decode(static_cast<std::uint8_t>(code));
      return all;
    }();
    return values[word >> 8 * index & 0xFF];
  }
};

// Ada's FP8 tensor cores add 16 products to a sum at a time. They cut each term off 13 bits below the
// largest's leading bit, and the result likewise.
float add_as_ada(float sum, const double* left, const double (*right)[8], int column) {
  const auto cut_off = [](double term, double largest) {
    if (!std::isnormal(largest)) return term;
    const double unit = std::ldexp(1, std::ilogb(largest) - 13);
    return std::trunc(term / unit) * unit;
  };
  double terms[17] = {sum};
  for (int k = 0; k < 16; ++k) terms[1 + k] = left[k] * right[k][column];
  double largest = 0;
  for (const double term : terms) largest = std::max(largest, std::abs(term));
  double total = 0;
  for (const double term : terms) total += cut_off(term, largest);
  return static_cast<float>(cut_off(total, total));
}

template <typename Elements, typename RightElements = Elements>
void multiply_add(typename Elements::Sum (&c)[4], uint4 a, uint2 b) {
  struct Slot {
    typename Elements::Sum* c;
    std::uint32_t a[4], b[2];
  } slot{c, {a.x, a.y, a.z, a.w}, {b.x, b.y}};

  emulator::meet_warp(&slot, [](const Lanes& lanes) {
    constexpr int kPerWord = Elements::kPerWord;
    constexpr int kDepth = 8 * kPerWord;
    typename Elements::Wide left[16][kDepth];
    typename Elements::Wide right[kDepth][8];
    for (int lane = 0; lane < 32; ++lane) {
      const Slot& held = *static_cast<Slot*>(lanes[lane]);
      for (int i = 0; i < 2 * kPerWord; ++i) {
        const int half = i / kPerWord;
        const int k = half * kDepth / 2 + lane % 4 * kPerWord + i % kPerWord;
        left[lane / 4][k] = Elements::at(held.a[2 * half], i % kPerWord);
        left[lane / 4 + 8][k] = Elements::at(held.a[2 * half + 1], i % kPerWord);
        right[k][lane / 4] = RightElements::at(held.b[half], i % kPerWord);
      }
    }
    for (int row = 0; row < 16; ++row) {
      typename Elements::Wide sums[8] = {};
      for (int k = 0; k < kDepth; ++k) {
        for (int column = 0; column < 8; ++column) sums[column] += left[row][k] * right[k][column];
      }
      for (int column = 0; column < 8; ++column) {
        auto& sum = static_cast<Slot*>(lanes[row % 8 * 4 + column / 2])->c[row / 8 * 2 + column % 2];
        if constexpr (std::is_same_v<RightElements, Fp8Elements<Encoding::E4M3>>) {
          if (emulator::is_ada()) {
            for (int k = 0; k < kDepth; k += 16) sum = add_as_ada(sum, left[row] + k, right + k, column);
            continue;
          }
        }
        sum = Elements::round(sum + sums[column]);
      }
    }
  });
}

template <bool kTransposed>
uint4 gather_matrices(const std::byte* row) {
  struct Slot {
    const std::uint16_t* row;
    std::uint16_t halves[4][2];
  } slot{reinterpret_cast<const std::uint16_t*>(row), {}};
  emulator::require_shared_vector(row);
  emulator::meet_warp(&slot, [](const Lanes& lanes) {
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 8; ++i) {
        int r = lane / 4;
        int column = lane % 4 * 2 + i % 2;
        if (kTransposed) std::swap(r, column);
        static_cast<Slot*>(lanes[lane])->halves[i / 2][i % 2] =
            static_cast<Slot*>(lanes[i / 2 * 8 + r])->row[column];
      }
    }
  });
  return std::bit_cast<uint4>(slot.halves);
}

}  // namespace

void mma_int8(int (&c)[4], uint4 a, uint2 b) { multiply_add<Int8Elements>(c, a, b); }
void mma_bf16(float (&c)[4], uint4 a, uint2 b) { multiply_add<HalfElements<FloatType::Bf16>>(c, a, b); }
void mma_f16(float (&c)[4], uint4 a, uint2 b) { multiply_add<HalfElements<FloatType::F16>>(c, a, b); }

template <Encoding kEncoding>
void mma_fp8(float (&c)[4], uint4 a, uint2 b) {
  multiply_add<Fp8Elements<kEncoding>, Fp8Elements<Encoding::E4M3>>(c, a, b);
}
template void mma_fp8<Encoding::E4M3>(float (&c)[4], uint4 a, uint2 b);
template void mma_fp8<Encoding::E5M2>(float (&c)[4], uint4 a, uint2 b);

uint4 load_matrices(const std::byte* row) { return gather_matrices<false>(row); }
uint4 load_transposed_matrices(const std::byte* row) { return gather_matrices<true>(row); }

float fast_exp2(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }

std::uint32_t to_bf16_pair(float low, float high) { return narrow(FloatType::Bf16, low, high); }
std::uint32_t to_f16_pair(float low, float high) { return narrow(FloatType::F16, low, high); }
float from_f16(std::uint16_t bits) { return widen(FloatType::F16, bits, 0); }

std::uint32_t fma_bf16_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const auto half = [&](int i) {
    return widen(FloatType::Bf16, a, i) * widen(FloatType::Bf16, b, i) + widen(FloatType::Bf16, c, i);
  };
  return to_bf16_pair(half(0), half(1));
}

}  // namespace moesaic::cuda

unsigned __ballot_sync(unsigned /*mask*/, bool vote) {
  unsigned votes = vote ? 1 : 0;
  emulator::meet_warp(&votes, [](const emulator::Lanes& lanes) {
    unsigned all = 0;
    for (unsigned lane = 0; lane < lanes.size(); ++lane) all |= *static_cast<unsigned*>(lanes[lane]) << lane;
    for (void* lane : lanes) *static_cast<unsigned*>(lane) = all;
  });
  return votes;
}

unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= static_cast<unsigned>(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 4; ++i)
    sum += static_cast<std::int8_t>(a >> 8 * i) * static_cast<std::int8_t>(b >> 8 * i);
  return sum;
}
