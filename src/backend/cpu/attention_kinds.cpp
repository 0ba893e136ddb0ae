#include <cstdint>

#include "backend/cpu/attention_step.h"

// Each kind of attention: how it stores a token, and how it hands queries to its kernel.
namespace moesaic::cpu {
namespace {

// Bytes that one KV head has in a page; AttentionBlock gives their layout.
std::size_t head_bytes(const op::HeadShape& shape) {
  return std::size_t{2} * kPageTokens * shape.padded_dim() * sizeof(std::uint16_t);
}

int padded_dim(const op::LatentShape& shape) { return shape.padded_latent() + shape.padded_rotary(); }

class GroupedQueryStep final : public AttentionStep {
 public:
  GroupedQueryStep(Binder& binder, const op::Attention& op)
      : AttentionStep(binder, op,
                      {.heads = op.shape.query_heads,
                       .value_dim = op.shape.head_dim,
                       .run_tokens = kBlockQueries / heads_at_once(op.shape),
                       .query_bytes = sizeof(float) * kBlockQueries * op.shape.head_dim,
                       .scratch_bytes = attention_scratch_bytes(op.shape.head_dim)}),
        heads_(op.shape),
        queries_(binder.view(op.queries)) {}

 private:
  static constexpr int kBlockQueries = 96;
  static_assert(kBlockQueries <= kMostQueries);

  // All that share a KV head, or else an equal part of them.
  static int heads_at_once(const op::HeadShape& shape) {
    const int group = shape.query_heads / shape.kv_heads;
    int heads = std::min(group, kBlockQueries);
    while (group % heads != 0) --heads;
    return heads;
  }

  int unit_heads(int /*wanted_units*/) const override { return heads_at_once(heads_); }

  void gather_queries(const Unit& unit, std::byte* queries) const override {
    const std::size_t bytes = heads_.head_dim * sizeof(float);
    for (int row = unit.first_row; row < unit.first_row + unit.rows; ++row)
      queries = std::copy_n(queries_.row(row) + unit.first_head * bytes, unit.heads * bytes, queries);
  }

  void attend(const Unit& unit, const std::byte* queries, const KeyBlock& keys) const override {
    AttentionBlock block{keys, reinterpret_cast<const float*>(queries), heads_.head_dim, heads_.padded_dim()};
    block.keys.cache += unit.first_head / (heads_.query_heads / heads_.kv_heads) * head_bytes(heads_);
    kernels_.attend(block);
  }

  const op::HeadShape heads_;
  const BufferView queries_;
};

class LatentStep final : public AttentionStep {
 public:
  LatentStep(Binder& binder, const op::LatentAttention& op)
      : AttentionStep(
            binder, op,
            {.heads = op.shape.heads,
             .value_dim = op.shape.latent_dim,
             .run_tokens = kMostQueries / most_heads(op.shape, binder.kernels),
             .query_bytes = sizeof(float) * kMostQueries * (op.shape.latent_dim + op.shape.rotary_dim),
             .scratch_bytes = latent_scratch_bytes(op.shape.latent_dim, padded_dim(op.shape),
                                                   strip_heads(binder.kernels))}),
        heads_(op.shape),
        queries_(binder.view(op.queries)),
        rotary_queries_(binder.view(op.rotary_queries)) {}

 private:
  static int strip_heads(const KernelSet& kernels) { return kStripVectors * kernels.lanes; }
  static int most_heads(const op::LatentShape& shape, const KernelSet& kernels) {
    return round_up(std::min(shape.heads, kMostQueries), strip_heads(kernels));
  }

  int unit_heads(int wanted_units) const override {
    return std::min(most_heads(heads_, kernels_),
                    round_up(ceil_div(heads_.heads, wanted_units), strip_heads(kernels_)));
  }

  void gather_queries(const Unit& unit, std::byte* queries) const override {
    const int lanes = kernels_.lanes;
    const std::size_t vector_bytes = lanes * sizeof(float);
    const auto pack = [&](const std::byte* row, int first, int dim) {
      const std::size_t bytes = dim * sizeof(float);
      for (int vector = 0; vector < kStripVectors; ++vector) {
        const int head = std::min(first + vector * lanes, unit.heads);
        kernels_.pack(row + (unit.first_head + head) * bytes, std::min(lanes, unit.heads - head), bytes,
                      false, queries + vector * vector_bytes);
      }
      queries += vector_bytes * kStripVectors * dim;
    };
    for (int row = unit.first_row; row < unit.first_row + unit.rows; ++row) {
      for (int first = 0; first < unit.heads; first += strip_heads(kernels_)) {
        pack(queries_.row(row), first, heads_.latent_dim);
        pack(rotary_queries_.row(row), first, heads_.rotary_dim);
      }
    }
  }

  void attend(const Unit& unit, const std::byte* queries, const KeyBlock& keys) const override {
    kernels_.attend_latent({keys, queries, unit.heads, heads_.latent_dim,
                            heads_.latent_dim + heads_.rotary_dim, padded_dim(heads_)});
  }

  const op::LatentShape heads_;
  const BufferView queries_, rotary_queries_;
};

}  // namespace

std::unique_ptr<Step> bind_step(Binder& binder, const op::Attention& op) {
  return std::make_unique<GroupedQueryStep>(binder, op);
}

std::unique_ptr<Step> bind_step(Binder& binder, const op::LatentAttention& op) {
  return std::make_unique<LatentStep>(binder, op);
}

RowKernel bind_row(Binder& binder, const op::StoreKv& op) {
  binder.need_thread_scratch(op.shape.head_dim * sizeof(std::uint16_t));
  return [&kernels = binder.kernels, shape = op.shape, type = binder.float_type(op.cache),
          keys = binder.view(op.keys), values = binder.view(op.values), slots = binder.view(op.slots),
          cache = binder.view(op.cache)](int row, const Worker& worker) {
    const int slot = *slots.row<std::int32_t>(row);
    const int place = slot % kPageTokens;
    const auto* key = reinterpret_cast<const std::uint16_t*>(worker.scratch);
    for (int head = 0; head < shape.kv_heads; ++head) {
      auto* stored =
          reinterpret_cast<std::uint16_t*>(cache.row(slot / kPageTokens) + head * head_bytes(shape));
      kernels.narrow(keys.row<float>(row) + head * shape.head_dim, shape.head_dim, type, worker.scratch);
      for (int d = 0; d < shape.head_dim; ++d) stored[d * kPageTokens + place] = key[d];
      kernels.narrow(values.row<float>(row) + head * shape.head_dim, shape.head_dim, type,
                     reinterpret_cast<std::byte*>(stored + (kPageTokens + place) * shape.padded_dim()));
    }
  };
}

RowKernel bind_row(Binder& binder, const op::StoreLatent& op) {
  return [&kernels = binder.kernels, shape = op.shape, type = binder.float_type(op.cache),
          latents = binder.view(op.latents), rotary_keys = binder.view(op.rotary_keys),
          slots = binder.view(op.slots), cache = binder.view(op.cache)](int row, const Worker&) {
    const int slot = *slots.row<std::int32_t>(row);
    std::byte* stored =
        cache.row(slot / kPageTokens) + size_of(type) * (slot % kPageTokens) * padded_dim(shape);
    kernels.narrow(latents.row<float>(row), shape.latent_dim, type, stored);
    kernels.narrow(rotary_keys.row<float>(row), shape.rotary_dim, type,
                   stored + shape.latent_dim * size_of(type));
  };
}

}  // namespace moesaic::cpu
