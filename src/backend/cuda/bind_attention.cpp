#include "backend/cuda/binder.h"
#include "core/error.h"

namespace moesaic::cuda {
namespace {

AttentionArguments shapes_of(const op::Attention& op) {
  return {.layout = cache_layout(op.shape), .group_heads = op.shape.query_heads / op.shape.kv_heads};
}

AttentionArguments shapes_of(const op::LatentAttention& op) {
  return {.layout = cache_layout(op.shape), .latent = true, .group_heads = op.shape.heads};
}

template <typename Description>
std::size_t scratch_for(const Plan& plan, const Description& op) {
  return attention_scratch_bytes(shapes_of(op), plan[op.output].rows.count(plan.capacity));
}

template <typename Description>
Launch bind_attention(Binder& binder, const Description& op, DeviceRows rotary_queries) {
  AttentionArguments a = shapes_of(op);
  if (a.layout.padded[0] > kMaxValueDim || (a.latent && a.layout.token_width() > kMaxKeyDim)) {
    fail("--device cuda: attention takes values of up to {} channels and keys of up to {}", kMaxValueDim,
         kMaxKeyDim);
  }
  const Rows rows = binder.plan[op.output].rows;
  a.rows = binder.live(rows);
  a.queries[0] = binder.rows(op.queries);
  a.queries[1] = rotary_queries;
  a.positions = binder.rows(op.positions);
  a.sequences = binder.rows(op.sequences);
  a.block_table = binder.rows(op.block_table);
  a.cache = binder.rows(op.cache);
  a.output = binder.rows(op.output);
  a.scale = op.scale;
  a.partials = reinterpret_cast<float*>(binder.take_scratch(scratch_for(binder.plan, op)));
  a.arrivals = binder.constant(std::vector<int>(kMaxSharedTiles));
  return [=](const RowCounts& most, cudaStream_t stream) {
    return launch_attention(a, rows.count(most), stream);
  };
}

}  // namespace

CacheLayout cache_layout(const op::HeadShape& shape) {
  return {shape.kv_heads, {shape.head_dim, shape.head_dim}, {shape.padded_dim(), shape.padded_dim()}};
}

CacheLayout cache_layout(const op::LatentShape& shape) {
  return {1, {shape.latent_dim, shape.rotary_dim}, {shape.padded_latent(), shape.padded_rotary()}};
}

Launch bind_op(Binder& binder, const op::Attention& op) { return bind_attention(binder, op, {}); }
Launch bind_op(Binder& binder, const op::LatentAttention& op) {
  return bind_attention(binder, op, binder.rows(op.rotary_queries));
}

std::size_t scratch_bytes(const Plan& plan, const op::Attention& op) { return scratch_for(plan, op); }
std::size_t scratch_bytes(const Plan& plan, const op::LatentAttention& op) { return scratch_for(plan, op); }

}  // namespace moesaic::cuda
