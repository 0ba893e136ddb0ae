#include "backend/cpu/kernels/attention_parts.h"
#include "program/page.h"

// With so many heads to a key, latent attention is two matmuls. A block of keys is widened to f32 once, and
// serves every strip of heads, as keys and then as values.
namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr int kStripHeads = kStripVectors * kLanes;

class LatentAttention {
 public:
  explicit LatentAttention(const LatentBlock& block)
      : block_(block),
        key_floats_(widened_key_floats(block.padded_dim)),
        keys_(reinterpret_cast<float*>(block.keys.scratch)),
        scores_(keys_ + kKeyBlock * key_floats_),
        partial_{reinterpret_cast<std::byte*>(scores_ + std::size_t{kKeyBlock} * kStripHeads),
                 block.keys.summary_stride} {}

  void run() {
    if (block_.keys.cache_type == FloatType::Bf16) {
      widen<FloatType::Bf16>();
    } else {
      widen<FloatType::F16>();
    }
    const std::byte* strip = block_.query_strips;
    for (int query = 0; query < block_.keys.query_count; strip += block_.key_dim * kPairBytes) {
      const int heads = least(kStripHeads, block_.heads - query % block_.heads);
      const int keys = visible_keys(block_.keys, query);
      if (keys > 0) {
        score(reinterpret_cast<const float*>(strip), keys);
        turn_scores_into_weights(heads, keys);
        weigh_values(heads, keys);
        for (int head = 0; head < heads; ++head)
          deliver(block_.keys, query + head, partial_[head], block_.latent_dim);
      }
      query += heads;
    }
  }

 private:
  template <FloatType Type>
  void widen() const {
    const KeyBlock& block = block_.keys;
    const std::size_t dim = block_.padded_dim;
    const int keys = visible_keys(block, block.query_count - 1);
    for (int key = 0; key < keys; ++key) {
      const std::byte* from = block.cache +
                              block.pages[(block.start + key) / kPageTokens] * block.page_stride +
                              key % kPageTokens * dim * kTypeBytes<Type>;
      float* to = keys_ + key * key_floats_;
      for (std::size_t d = 0; d < dim; d += kLanes) store(load_as<Type>(from + d * kTypeBytes<Type>), to + d);
    }
  }

  void score(const float* strip, int keys) const {
    const Product product{key_floats_, 1, kStripHeads, kStripHeads, block_.key_dim};
    for_each_tile(keys, [&](std::size_t key, auto rows) {
      multiply<rows.kValue>(product, keys_ + key * key_floats_, strip, scores_ + key * kStripHeads);
    });
  }

  // Each head has a lane, so nothing is summed across a vector.
  void turn_scores_into_weights(int heads, std::size_t keys) const {
    const float factor = block_.keys.scale;
    for (int first = 0; first < heads; first += kLanes) {
      float* const begin = scores_ + first;
      const float* const end = begin + keys * kStripHeads;
      Floats largest = splat(-kInfinity);
      for (const float* at = begin; at != end; at += kStripHeads)
        largest = max(load<Floats>(at) * factor, largest);
      Floats sum{};
      for (float* at = begin; at != end; at += kStripHeads) {
        const Floats weights = exp(load<Floats>(at) * factor - largest);
        store(weights, at);
        sum += weights;
      }
      for (int lane = 0; lane < kLanes; ++lane) *partial_[first + lane] = {largest[lane], sum[lane]};
    }
  }

  // Lanes past the latent vector get meaningless sums, which reach no output.
  void weigh_values(int heads, int keys) const {
    const Product product{1, kStripHeads, key_floats_, partial_.stride / sizeof(float), keys};
    for (int column = 0; column < block_.latent_dim; column += kStripHeads) {
      for_each_tile(heads, [&](int head, auto rows) {
        multiply<rows.kValue>(product, scores_ + head, keys_ + column, values_of(partial_[head]) + column);
      });
    }
  }

  const LatentBlock block_;
  const std::size_t key_floats_;
  float* const keys_;        // [key of the block][key_floats_]
  float* const scores_;      // [key of the block][head of the strip]; then the keys' weights
  const Summaries partial_;  // of the block, for each head of the strip
};

}  // namespace

void attend_latent(const LatentBlock& block) { LatentAttention(block).run(); }

}  // namespace moesaic::cpu::MOESAIC_ISA
