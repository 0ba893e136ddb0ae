#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

// A sum over the key channels is made of the sums over the even and the odd ones, so that no multiply-add
// waits for the one before it.
constexpr int kPhases = 2;
constexpr int kUsualTaps = 4;  // a convolution of this length is unrolled

// Takes a strip through its tokens. One pass over the strip updates it by a token, reads it with that token's
// query, and reads it with the next token's key. The first key has a pass of its own, with the same
// arithmetic.
template <int Vectors, bool Kda>
class DeltaRule {
 public:
  static void run(const DeltaStrip& strip) {
    Floats recalled[Vectors];
    recall(strip, recalled);
    const float* from = strip.from;
    for (int token = 0; token + 1 < strip.tokens; ++token, from = strip.to)
      update<true>(strip, from, token * strip.token_stride, recalled);
    update<false>(strip, from, (strip.tokens - 1) * strip.token_stride, recalled);
  }

 private:
  static constexpr std::size_t kColumns = std::size_t{Vectors} * kLanes;
  using Sums = Floats[kPhases][Vectors];

  // Returns the key with which the first token reads the state before it decays.
  static const float* recall_key(const DeltaStrip& strip) {
    return Kda ? strip.decays + strip.key_dim : strip.key;
  }

  // The first pass and the last each fetch half of the next strip, so that in decoding memory is never idle.
  [[gnu::always_inline]] static void prefetch(const float* half, std::size_t channel) {
#pragma GCC unroll 2
    for (std::size_t at = 0; at < kColumns; at += kLineBytes / sizeof(float))
      __builtin_prefetch(half + channel * (kColumns / kPhases) + at);
  }

  [[gnu::always_inline]] static void recall(const DeltaStrip& strip, Floats (&recalled)[Vectors]) {
    const std::size_t key_dim = strip.key_dim;
    const float* const key = recall_key(strip);
    Sums sums;
    clear(sums);
    for (std::size_t first = 0; first < key_dim; first += kPhases) {
      prefetch(strip.ahead, first);
#pragma GCC unroll 8
      for (std::size_t i = 0; i < std::size_t{kPhases} * Vectors; ++i) {
        Floats& sum = sums[i / Vectors][i % Vectors];
        sum = fma(load<Floats>(strip.from + first * kColumns + i * kLanes), splat(key[first + i / Vectors]),
                  sum);
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) recalled[v] = sums[0][v] + sums[1][v];
  }

  template <bool HasNext>
  [[gnu::always_inline]] static void update(const DeltaStrip& strip, const float* from, std::size_t offset,
                                            Floats (&recalled)[Vectors]) {
    const std::size_t key_dim = strip.key_dim;
    const float* const query = strip.query + offset;
    const float* const key = strip.key + offset;
    const float* const next_key = HasNext ? recall_key(strip) + offset + strip.token_stride : key;
    const float* const decays = Kda ? strip.decays + offset : nullptr;
    const float* const ahead = strip.ahead + key_dim / 2 * kColumns;
    float* const values = strip.values + offset;
    float* const to = strip.to;
    Floats decay = splat(Kda ? 1 : strip.gates[offset]);
    Floats deltas[Vectors];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v)
      deltas[v] = fma(-decay, recalled[v], load<Floats>(values + v * kLanes)) * strip.gates[offset + 1];

    Sums outputs, recalls;
    clear(outputs);
    clear(recalls);
    for (std::size_t first = 0; first < key_dim; first += kPhases) {
      if constexpr (!HasNext) prefetch(ahead, first);
#pragma GCC unroll 2
      for (int phase = 0; phase < kPhases; ++phase) {
        const std::size_t channel = first + phase;
        const Floats k = splat(key[channel]);
        const Floats q = splat(query[channel]);
        const Floats next_k = splat(next_key[channel]);
        if constexpr (Kda) decay = splat(decays[channel]);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) {
          const std::size_t at = channel * kColumns + v * kLanes;
          const Floats state = fma(k, deltas[v], load<Floats>(from + at) * decay);
          store(state, to + at);
          outputs[phase][v] = fma(state, q, outputs[phase][v]);
          if constexpr (HasNext) recalls[phase][v] = fma(state, next_k, recalls[phase][v]);
        }
      }
    }
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) {
      store(outputs[0][v] + outputs[1][v], values + v * kLanes);
      recalled[v] = recalls[0][v] + recalls[1][v];
    }
  }
};

}  // namespace

void delta_rule(const DeltaStrip& strip) {
  constexpr int kWideStrip = delta_strip_columns(kLanes);
  const auto run = [&]<int Columns>(Count<Columns>) {
    if (strip.decays != nullptr) return DeltaRule<Columns / kLanes, true>::run(strip);
    DeltaRule<Columns / kLanes, false>::run(strip);
  };
  strip.columns == kWideStrip ? run(Count<kWideStrip>{}) : run(Count<kNarrowStrip>{});
}

void causal_conv(const float* const* inputs, const float* weights, std::size_t weight_stride, int taps, int n,
                 float* output) {
  const auto convolve = [=](auto tap_count) {
    for_each_vector(n, [=](int i, int count) {
      Floats sum{};
      const int length = tap_count();
#pragma GCC unroll 4
      for (int tap = 0; tap < length; ++tap)
        sum = fma(load_first(weights + tap * weight_stride + i, count), load_first(inputs[tap] + i, count),
                  sum);
      store_first(sum / (1.0F + exp(-sum)), count, output + i);
    });
  };
  if (taps == kUsualTaps) return convolve([] { return kUsualTaps; });
  convolve([taps] { return taps; });
}

}  // namespace moesaic::cpu::MOESAIC_ISA
