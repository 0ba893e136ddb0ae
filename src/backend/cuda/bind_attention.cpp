#include "backend/cuda/binder.h"
#include "backend/cuda/kernels/attention/indexer.h"
#include "core/error.h"

namespace moesaic::cuda {
namespace {

AttentionArguments shapes_of(const Plan& plan, const op::Attention& op) {
  return {.max_rows = plan[op.output].rows.count(plan.capacity),
          .tokens = {.layout = cache_layout(op.spec)},
          .latent = op.spec.is_latent(),
          .group_heads = op.spec.group_size()};
}

SparseArguments sparse_arguments(Binder& binder, const op::Attention& op) {
  SparseArguments sparse{.enabled = true, .picked = paged_cache(binder, op.block_table, op.cache, op.spec)};
  if (op.spec.window > 0) sparse.window = op.spec.window;
  if (op.compressed) {
    op::AttentionSpec spec = op.spec;
    spec.compress_ratio = op.compressed->ratio;
    sparse.compressed = true;
    sparse.picked = paged_cache(binder, op.compressed->block_table, op.compressed->cache, spec);
  }
  if (op.selection) {
    sparse.selects = true;
    sparse.selection = op.selection->spec;
    sparse.candidates = binder.rows(op.selection->candidates);
  }
  return sparse;
}

}  // namespace

CacheLayout cache_layout(const op::AttentionSpec& spec) {
  const auto dims = spec.cached_dims();
  const auto padded = spec.padded_dims();
  return {
      spec.kv_heads, {dims[0], dims[1]}, {padded[0], padded[1]}, spec.compress_ratio, spec.block_entries()};
}

PagedCache paged_cache(Binder& binder, BufferId block_table, BufferId cache, const op::AttentionSpec& spec) {
  return {binder.rows(block_table), binder.rows(cache), cache_layout(spec)};
}

std::size_t scratch_bytes(const Plan& plan, const op::Attention& op) {
  return attention_scratch_bytes(shapes_of(plan, op));
}

Launch bind_op(Binder& binder, const op::Attention& op) {
  AttentionArguments a = shapes_of(binder.plan, op);
  if (a.layout().padded[0] > kMaxValueDim || (a.latent && a.layout().token_width() > kMaxKeyDim)) {
    fail("--device cuda: attention takes values of up to {} channels and keys of up to {}", kMaxValueDim,
         kMaxKeyDim);
  }
  // The kernel finds the largest score and masks keys before it scales them.
  if (!(op.spec.scale > 0))
    fail("--device cuda: attention needs a positive scale, and the model's is {}", op.spec.scale);
  const Rows rows = binder.plan[op.output].rows;
  a.rows = binder.live(rows);
  a.queries[0] = binder.rows(op.queries);
  a.queries[1] = binder.rows(op.rotary_queries);
  a.positions = binder.rows(op.positions);
  a.sequences = binder.rows(op.sequences);
  a.output = binder.rows(op.output);
  a.tokens = paged_cache(binder, op.block_table, op.cache, op.spec);
  a.scale = op.spec.scale;
  a.sinks = binder.constant(op.sinks);
  if (op.spec.sparse) {
    a.sparse = sparse_arguments(binder, op);
  } else if (op.spec.window > 0) {
    a.window = op.spec.window;
  }
  if (op.quantize) {
    a.quantized = binder.rows(op.quantize->output);
    a.quantization = op.quantize->formats.front();
  }
  a.scratch = binder.take_scratch(attention_scratch_bytes(a));
  a.counters = binder.constant(std::vector<int>(attention_counters(a)));
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    return launch_attention(a, rows.count(max_rows), stream);
  };
}

std::size_t scratch_bytes(const Plan& /*plan*/, const op::Indexer& op) {
  return indexer_scratch_bytes(op.selection.top_k);
}

Launch bind_op(Binder& binder, const op::Indexer& op) {
  const op::SelectionSpec& spec = op.selection;
  const int dim = op.spec.head_dim;
  const int heads = binder.plan[op.queries].width / dim;
  const int summed_heads = spec.per_head ? 1 : heads;
  if (spec.top_k > kMaxIndexerTopK) {
    fail("--device cuda: an indexer selects up to {} candidates, and the model's selects {}", kMaxIndexerTopK,
         spec.top_k);
  }
  if (indexer_channels(summed_heads, dim) > kMaxIndexerChannels) {
    fail(
        "--device cuda: an indexer's heads may have {} channels in all, and the model's {} heads of {} take "
        "{}",
        kMaxIndexerChannels, heads, dim, indexer_channels(summed_heads, dim));
  }
  const Rows rows = binder.plan[op.output].rows;
  const IndexerArguments arguments{
      .rows = binder.live(rows),
      .queries = binder.rows(op.queries),
      .head_weights = binder.rows(op.head_weights),
      .positions = binder.rows(op.source.positions),
      .sequences = binder.rows(op.source.sequences),
      .output = binder.rows(op.output),
      .keys = paged_cache(binder, op.source.block_table, op.source.cache, op.spec),
      .spec = spec,
      .heads = summed_heads,
      .row_selections = heads / summed_heads,
      .scratch = binder.take_scratch(scratch_bytes(binder.plan, op)),
      .arrivals = binder.constant(std::vector<int>(kIndexerBlocks))};
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    return launch_indexer(arguments, rows.count(max_rows), stream);
  };
}

}  // namespace moesaic::cuda
