#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"
#include "program/elementwise.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

template <FloatType Type>
void narrow_as(const float* x, int n, std::byte* output) {
  for_each_vector(n, [=](int i, int count) {
    store_first<Type>(load_first(x + i, count), count, output + i * kTypeBytes<Type>);
  });
}

template <FloatType Type>
void accumulate_as(const std::byte* const* rows, const float* weights, int terms, bool first, int n,
                   float* sum) {
  // The rows lie anywhere, and reading them side by side keeps more misses in flight.
  constexpr int kAheadBytes = 4 * kLineBytes;
  for_each_vector(n, [=](int i, int count) {
    Floats total = first ? Floats{} : load_first(sum + i, count);
    for (int term = 0; term < terms; ++term) {
      const std::byte* const from = rows[term] + i * kTypeBytes<Type>;
      __builtin_prefetch(from + kAheadBytes);
      std::byte stored[kLanes * kTypeBytes<Type>]{};
      __builtin_memcpy(stored, from, count * kTypeBytes<Type>);
      total = fma(splat(weights[term]), load_as<Type>(stored), total);
    }
    store_first(total, count, sum + i);
  });
}

}  // namespace

void unary(UnaryKind kind, const float* x, float parameter, int n, float* output) {
  const auto apply = [=](auto formula) {
    for_each_vector(
        n, [=](int i, int count) { store_first(formula(load_first(x + i, count)), count, output + i); });
  };
  switch (kind) {
    case UnaryKind::Scale: return apply([=](Floats v) { return v * parameter; });
    case UnaryKind::Sigmoid: return apply([](Floats v) { return 1.0F / (1.0F + exp(-v)); });
    case UnaryKind::Silu: return apply([](Floats v) { return v / (1.0F + exp(-v)); });
    case UnaryKind::SignedSqrt:
      for (int i = 0; i < n; ++i) {
        const float magnitude = __builtin_fabsf(x[i]) < parameter ? parameter : __builtin_fabsf(x[i]);
        output[i] = x[i] == 0 ? 0 : __builtin_copysignf(__builtin_sqrtf(magnitude), x[i]);
      }
  }
}

void binary(BinaryKind kind, const float* x, const float* y, float parameter, int n, float* output) {
  const auto apply = [=](auto formula) {
    for_each_vector(n, [=](int i, int count) {
      store_first(formula(load_first(x + i, count), load_first(y + i, count)), count, output + i);
    });
  };
  switch (kind) {
    case BinaryKind::Add: return apply([](Floats a, Floats b) { return a + b; });
    case BinaryKind::Multiply: return apply([](Floats a, Floats b) { return a * b; });
    case BinaryKind::SwiGlu: return apply([](Floats gate, Floats up) { return swiglu(gate, up); });
    case BinaryKind::SwiGluOai:
      return apply([=](Floats gate, Floats up) { return swiglu_oai(gate, up, parameter); });
    case BinaryKind::SwiGluClamped:
      return apply([=](Floats gate, Floats up) { return swiglu_clamped(gate, up, parameter); });
  }
}

void rms_norm(const float* x, const float* weight, float epsilon, int n, float* output) {
  // Four sums take turns, so that no multiply-add waits for the one before it.
  Floats sums[4]{};
  int done = 0;
  for (; done + 4 * kLanes <= n; done += 4 * kLanes) {
#pragma GCC unroll 4
    for (int turn = 0; turn < 4; ++turn) {
      const auto v = load<Floats>(x + done + turn * kLanes);
      sums[turn] = fma(v, v, sums[turn]);
    }
  }
  Floats squares = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_each_vector(n - done, [&](int i, int count) {
    const Floats v = load_first(x + done + i, count);
    squares = fma(v, v, squares);
  });
  // A sum that has overflowed would make the row zero, and hide the fault from the sampler.
  const float sum = sum_lanes<float>(squares);
  const float factor = sum < __builtin_inff() ? 1 / __builtin_sqrtf(sum / static_cast<float>(n) + epsilon)
                                              : __builtin_nanf("");
  for_each_vector(n, [=](int i, int count) {
    store_first(load_first(x + i, count) * factor * load_first(weight + i, count), count, output + i);
  });
}

void rope(const float* x, const float* angles, int n, float* output) {
  const int half = n / 2;
  for_each_vector(half, [=](int i, int count) {
    const Floats a = load_first(x + i, count);
    const Floats b = load_first(x + half + i, count);
    const Floats cosine = load_first(angles + i, count);
    const Floats sine = load_first(angles + half + i, count);
    store_first(fma(a, cosine, -(b * sine)), count, output + i);
    store_first(fma(a, sine, b * cosine), count, output + half + i);
  });
}

void narrow(const float* x, int n, FloatType type, std::byte* output) {
  switch (type) {
    case FloatType::F32: narrow_as<FloatType::F32>(x, n, output); break;
    case FloatType::Bf16: narrow_as<FloatType::Bf16>(x, n, output); break;
    case FloatType::F16: narrow_as<FloatType::F16>(x, n, output); break;
  }
}

void accumulate(const std::byte* const* rows, FloatType type, const float* weights, int terms, bool first,
                int n, float* sum) {
  switch (type) {
    case FloatType::F32: accumulate_as<FloatType::F32>(rows, weights, terms, first, n, sum); break;
    case FloatType::Bf16: accumulate_as<FloatType::Bf16>(rows, weights, terms, first, n, sum); break;
    case FloatType::F16: accumulate_as<FloatType::F16>(rows, weights, terms, first, n, sum); break;
  }
}

float maximum(const float* x, int n) {
  Floats largest = splat(-kInfinity);
  for_each_vector(n, [&](int i, int count) { largest = max(load_first(x + i, count, -kInfinity), largest); });
  return max_lane<float>(largest);
}

float exponentials(const float* x, float shift, float factor, int n, float* output) {
  // The sum goes chunk by chunk, so that the rounding error stays small over a whole vocabulary.
  constexpr int kChunk = 1024;
  Floats total{};
  for (int start = 0; start < n; start += kChunk) {
    Floats sum{};
    for_each_vector(min(kChunk, n - start), [&](int i, int count) {
      const Floats e = exp((load_first(x + start + i, count, -kInfinity) - shift) * factor);
      store_first(e, count, output + start + i);
      sum += e;
    });
    total += sum;
  }
  return sum_lanes<float>(total);
}

float keep_at_least(const float* keys, float min_key, int n, float* weights) {
  Floats sum{};
  for_each_vector(n, [&](int i, int count) {
    const auto kept = Floats(Ints(load_first(weights + i, count)) & (load_first(keys + i, count) >= min_key));
    store_first(kept, count, weights + i);
    sum += kept;
  });
  return sum_lanes<float>(sum);
}

}  // namespace moesaic::cpu::MOESAIC_ISA
