#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "backend/cpu/kernels/kernel_set.h"

#include MOESAIC_VECTOR_HEADER

// This folder is compiled once for each instruction set, into the namespace MOESAIC_ISA. It must call no
// inline function or template from outside that namespace: the linker could pick the copy compiled here for a
// processor that cannot run it. A test checks the objects' symbols.
namespace moesaic::cpu::MOESAIC_ISA {

using Unsigneds = std::uint32_t __attribute__((vector_size(sizeof(Ints))));

inline constexpr int kLineBytes = 64;
inline constexpr int kVectorBytes = sizeof(Ints);
inline constexpr std::size_t kPairBytes = std::size_t{kStripVectors} * kVectorBytes;
inline constexpr float kInfinity = __builtin_inff();

constexpr int min(int a, int b) { return a < b ? a : b; }

template <FloatType Type>
inline constexpr int kTypeBytes = Type == FloatType::F32 ? 4 : 2;

template <int Value>
struct Count {
  static constexpr int kValue = Value;
};

// Calls `body(Count<count>)`, for a count from 1 to Max.
template <int Max, typename Body>
void with_count(int count, Body body) {
  if constexpr (Max > 1) {
    if (count < Max) return with_count<Max - 1>(count, body);
  }
  body(Count<Max>{});
}

inline Floats splat(float value) { return value - Floats{}; }  // adding to zero would lose the sign of -0

template <typename Vector>
Vector load(const void* from) {
  Vector v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

inline Ints splat_word(const void* from) { return load<std::int32_t>(from) + Ints{}; }

inline Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }

template <typename Vector>
void store(Vector v, void* to) {
  __builtin_memcpy(to, &v, sizeof v);
}

// Unlike `= {}`, which g++ turns into a memset, this lets the vectors live in registers.
template <typename Vector, int Rows, int Columns>
[[gnu::always_inline]] inline void clear(Vector (&vectors)[Rows][Columns]) {
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Columns; ++i) vectors[i / Columns][i % Columns] = Vector{};
}

template <FloatType Type>
Floats load_as(const void* from) {
  if constexpr (Type == FloatType::Bf16) return Floats(Unsigneds(load_u16(from)) << 16);
  if constexpr (Type == FloatType::F16) return load_f16(from);
  return load<Floats>(from);
}

inline void store_bf16(Floats v, void* to) {
  const auto bits = Unsigneds(v);
  const Unsigneds rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  const auto is_nan = Ints(bits & 0x7FFFFFFF) > 0x7F800000;
  store_u16((Ints(rounded) & ~is_nan) | (is_nan & 0x7FC0), to);
}

// Loads the first `count` values; the other lanes get `fill`.
inline Floats load_first(const float* from, int count, float fill = 0) {
  if (count == kLanes) return load<Floats>(from);
  Floats v = splat(fill);
  __builtin_memcpy(&v, from, count * sizeof(float));
  return v;
}

template <FloatType Type = FloatType::F32>
void store_first(Floats v, int count, void* to) {
  std::byte tail[kVectorBytes];
  void* whole = count == kLanes ? to : tail;
  if constexpr (Type == FloatType::Bf16) store_bf16(v, whole);
  if constexpr (Type == FloatType::F16) store_f16(v, whole);
  if constexpr (Type == FloatType::F32) store(v, whole);
  if (count != kLanes) __builtin_memcpy(to, tail, static_cast<std::size_t>(count) * kTypeBytes<Type>);
}

// Calls `body(index, count)` for each vector of `n` values. The last may be short, and goes through the same
// arithmetic as the others.
template <typename Body>
[[gnu::flatten]] void for_each_vector(int n, Body body) {
  int index = 0;
  for (; index + kLanes <= n; index += kLanes) body(index, kLanes);
  if (index < n) body(index, (n - index) % kLanes);
}

// Folds the upper half of the lanes onto the lower until one is left.
template <typename Lane, typename Vector, typename Fold>
[[gnu::always_inline]] inline Lane reduce(Vector v, Fold fold) {
  if constexpr (sizeof v == 2 * sizeof(Lane)) {
    return fold(Lane{v[0]}, Lane{v[1]});
  } else {
    // Copying the halves out by address would keep the caller's vector in memory throughout its loop.
    constexpr int kHalf = sizeof v / sizeof(Lane) / 2;
    return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      return reduce<Lane>(
          fold(__builtin_shufflevector(v, v, I...), __builtin_shufflevector(v, v, (kHalf + I)...)), fold);
    }(std::make_integer_sequence<int, kHalf>());
  }
}

template <typename Lane, typename Vector>
Lane sum_lanes(Vector v) {
  return reduce<Lane>(v, [](auto a, auto b) { return a + b; });
}

template <typename Lane, typename Vector>
Lane max_lane(Vector v) {
  return reduce<Lane>(v, [](auto a, auto b) { return a > b ? a : b; });
}

// Adding kRounder to a float32 below 2^22 in magnitude leaves the nearest even integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

// The result is within 2 ulp. It is exactly 1 at 0 and exactly 0 below -87.7, and it stops growing at 88.
inline Floats exp(Floats x) {
  x = min(splat(88), max(splat(-88), x));
  // x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
  const Floats shifted = fma(x, splat(0x1.715476p0F), splat(kRounder));
  const Floats n = shifted - kRounder;
  const Floats r = fma(n, splat(0x1.bd0106p-13F), fma(n, splat(-0x1.63p-1F), x));
  Floats series = splat(1.0F / 5040);
  series = fma(series, r, splat(1.0F / 720));
  series = fma(series, r, splat(1.0F / 120));
  series = fma(series, r, splat(1.0F / 24));
  series = fma(series, r, splat(1.0F / 6));
  series = fma(series, r, splat(0.5F));
  series = fma(series, r, splat(1));
  series = fma(series, r, splat(1));
  return series * Floats((Unsigneds(shifted) + 127) << 23);
}

inline Floats swiglu(Floats gate, Floats up) { return gate / (1.0F + exp(-gate)) * up; }

// The operands of min() and max() are in the order that lets NaN through.
inline Floats swiglu_oai(Floats gate, Floats up, float limit) {
  const Floats bound = Floats{} + limit;
  gate = min(bound, gate);
  return gate / (1.0F + exp(gate * -1.702F)) * (max(-bound, min(bound, up)) + 1.0F);
}

inline Floats swiglu_clamped(Floats gate, Floats up, float limit) {
  const Floats bound = Floats{} + limit;
  return swiglu(min(bound, gate), max(-bound, min(bound, up)));
}

}  // namespace moesaic::cpu::MOESAIC_ISA
