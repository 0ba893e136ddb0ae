#include "backend/cuda/binder.h"
#include "core/error.h"

namespace moesaic::cuda {
namespace {

AttentionArguments shapes_of(const op::AttentionSpec& spec) {
  return {.layout = cache_layout(spec), .latent = spec.is_latent(), .group_heads = spec.group_size()};
}

}  // namespace

CacheLayout cache_layout(const op::AttentionSpec& spec) {
  const auto dims = spec.cached_dims();
  const auto padded = spec.padded_dims();
  return {spec.kv_heads, {dims[0], dims[1]}, {padded[0], padded[1]}};
}

std::size_t scratch_bytes(const Plan& plan, const op::Attention& op) {
  return attention_scratch_bytes(shapes_of(op.spec), plan[op.output].rows.count(plan.capacity));
}

Launch bind_op(Binder& binder, const op::Attention& op) {
  AttentionArguments a = shapes_of(op.spec);
  if (a.layout.padded[0] > kMaxValueDim || (a.latent && a.layout.token_width() > kMaxKeyDim)) {
    fail("--device cuda: attention takes values of up to {} channels and keys of up to {}", kMaxValueDim,
         kMaxKeyDim);
  }
  const Rows rows = binder.plan[op.output].rows;
  a.rows = binder.live(rows);
  a.queries[0] = binder.rows(op.queries);
  a.queries[1] = binder.rows(op.rotary_queries);
  a.positions = binder.rows(op.positions);
  a.sequences = binder.rows(op.sequences);
  a.block_table = binder.rows(op.block_table);
  a.cache = binder.rows(op.cache);
  a.output = binder.rows(op.output);
  a.scale = op.spec.scale;
  if (op.spec.window > 0) a.window = op.spec.window;
  a.sinks = binder.constant(op.sinks);
  a.scratch = binder.take_scratch(scratch_bytes(binder.plan, op));
  a.arrivals = binder.constant(std::vector<int>(kMaxSharedTiles));
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    return launch_attention(a, rows.count(max_rows), stream);
  };
}

}  // namespace moesaic::cuda
