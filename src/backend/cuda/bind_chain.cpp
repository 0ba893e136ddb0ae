#include <algorithm>

#include "backend/cuda/binder.h"
#include "backend/cuda/kernels/row_ops.h"
#include "backend/cuda/kernels/sample.h"
#include "core/error.h"
#include "program/caches.h"

namespace moesaic::cuda {
namespace {

void need_shared_words(int words, const Buffer& buffer) {
  if (words > row::kSharedWords) fail("--device cuda: {} is too wide for the row kernels", buffer.describe());
}

row::Op lower(Binder& b, const op::Embed& o) {
  const RowFormat format =
      row_format(float_type_of(o.table->info().format.encoding).value_or(FloatType::F32));
  return row::Embed{b.rows(o.tokens), b.rows(o.output), shape_of(o.table), format,
                    b.weights[o.table].elements};
}

row::Op lower(Binder& b, const op::GatherRows& o) {
  return row::Gather{b.rows(o.indices), b.rows(o.input), b.rows(o.output)};
}
row::Op lower(Binder& b, const op::Unary& o) {
  return row::Unary{b.rows(o.input), b.rows(o.output), o.kind, o.parameter};
}
row::Op lower(Binder& b, const op::Binary& o) {
  return row::Binary{b.rows(o.left), b.rows(o.right), b.rows(o.output), o.kind, o.parameter};
}
row::Op lower(Binder& b, const op::Slice& o) {
  return row::Slice{b.rows(o.input), b.rows(o.output), o.first};
}
row::Op lower(Binder& b, const op::Concat& o) {
  return row::Concat{b.rows(o.left), b.rows(o.right), b.rows(o.output)};
}
row::Op lower(Binder& b, const op::Rope& o) {
  return row::Rope{b.rows(o.input), b.rows(o.angles), b.rows(o.output),
                   o.head_dim,      o.channels.first, o.channels.interleaved};
}

row::Op lower(Binder& b, const op::RmsNorm& o) {
  const int pieces = b.plan[o.input].width / o.length * ceil_div(o.length, row::kNormPiece);
  need_shared_words((o.subtracts_mean ? 2 : 1) * pieces, b.plan[o.input]);
  return row::RmsNorm{.input = b.rows(o.input),
                      .output = b.rows(o.output),
                      .weight = b.constant(o.weight),
                      .bias = b.constant(o.bias),
                      .weight_count = static_cast<int>(o.weight.size()),
                      .length = o.length,
                      .epsilon = o.epsilon,
                      .subtracts_mean = o.subtracts_mean};
}

row::Op lower(Binder& b, const op::MixStreams& o) {
  return row::MixStreams{b.rows(o.input), b.rows(o.weights), b.rows(o.output), o.stream_width};
}

row::Op lower(Binder& b, const op::StreamGates& o) {
  static_assert(op::StreamGates::kMaxStreams <= kWarpSize);
  return row::StreamGates{
      b.rows(o.input), b.rows(o.output), b.constant(o.scales), b.constant(o.biases), o.streams,
      o.iterations,    o.epsilon};
}

row::Op lower(Binder& b, const op::Permute& o) {
  std::vector<std::int32_t> orders;
  for (const std::vector<std::int32_t>& order : o.orders)
    orders.insert(orders.end(), order.begin(), order.end());
  return row::Permute{b.rows(o.input), b.rows(o.output), b.rows(o.offsets), b.constant(orders)};
}

row::Op lower(Binder& b, const op::Quantize& o) {
  return row::Quantize{b.rows(o.input), b.rows(o.output), b.rows(o.offsets), b.constant(o.formats)};
}

row::Op lower(Binder& b, const op::RopeAngles& o) {
  return row::RopeAngles{b.rows(o.positions), b.rows(o.output), b.constant(o.frequencies), o.factor,
                         o.offset};
}

row::Op lower(Binder& b, const op::CacheWrite& o) {
  const CacheType type = cache_type(b.plan[o.cache]);
  // Only the tensor cores need 16 bits, and they never read a cache that keeps its type.
  if (type == CacheType::F32 && !o.keeps_type) fail("--device cuda: --dtype float32 runs only on the CPU");
  return row::CacheWrite{{b.rows(o.vectors[0]), b.rows(o.vectors[1])},
                         b.rows(o.slots),
                         b.rows(o.positions),
                         b.rows(o.cache),
                         cache_layout(o.spec)};
}

row::Op lower(Binder& b, const op::Compress& o) {
  return row::Compress{.positions = b.rows(o.source.positions),
                       .sequences = b.rows(o.source.sequences),
                       .output = b.rows(o.output),
                       .cache = paged_cache(b, o.source.block_table, o.source.cache, o.spec),
                       .biases = b.constant(o.biases),
                       .ratio = o.ratio,
                       .overlaps = o.overlaps};
}

row::Scoring scoring_of(const op::RoutingRule& rule) {
  switch (rule.scoring) {
    case op::RoutingRule::Scoring::Sigmoid: return row::Scoring::Sigmoid;
    case op::RoutingRule::Scoring::SqrtSoftplus: return row::Scoring::SqrtSoftplus;
    case op::RoutingRule::Scoring::Softmax: break;
  }
  return row::Scoring::Softmax;
}

row::Op lower(Binder& b, const op::Route& o) {
  const op::RoutingRule& rule = o.rule;
  need_shared_words(b.plan[o.logits].width + rule.groups, b.plan[o.logits]);
  return row::Route{b.rows(o.logits),      b.rows(o.choices), b.rows(o.experts), b.rows(o.weights),
                    b.constant(rule.bias), scoring_of(rule),  rule.renormalize,  rule.scale,
                    rule.groups,           rule.groups_kept};
}

row::Op lower(Binder& b, const op::MoeSum& o) {
  return row::MoeSum{b.rows(o.rows), b.rows(o.pair_rows), b.rows(o.weights), b.rows(o.output)};
}

// Gathers a chain's ops into as few kernels as will hold them.
class ChainBinder {
 public:
  ChainBinder(Binder& binder, const Rows& rows) : binder_(binder), rows_(rows), pending_{binder.live(rows)} {}

  template <typename Description>
  void operator()(const Description& op) {
    if constexpr (requires { lower(binder_, op); }) {
      if (pending_.length == row::kMaxChainOps) flush();
      pending_.ops[pending_.length++] = lower(binder_, op);
      for (const auto& operand : operands_of(op))
        pending_.widest = std::max(pending_.widest, width_of(operand.first));
    } else {
      fail("the CUDA back end cannot run this op in a row chain");
    }
  }

  void operator()(const op::Sample& op) {
    flush();
    Binder& b = binder_;
    if (b.plan[op.logits].width > 1 << kTokenIdBits)
      fail("--device cuda: the vocabulary has over {} tokens", 1 << kTokenIdBits);
    SampleArguments arguments{b.live(rows_),
                              b.rows(op.logits),
                              b.rows(op.requests),
                              b.rows_on_host(op.edits),
                              b.rows_on_host(op.masks),
                              b.rows(op.output),
                              b.rows(op.logits)};
    arguments.edited.data = b.take_scratch(scratch_bytes(b.plan, op));
    launches_.emplace_back([arguments, rows = rows_](const RowCounts& max_rows, cudaStream_t stream) {
      return launch_sample(arguments, rows.count(max_rows), stream);
    });
  }

  Launch finish() {
    flush();
    return [launches = std::move(launches_)](const RowCounts& max_rows, cudaStream_t stream) {
      for (const Launch& launch : launches) {
        if (const cudaError_t status = launch(max_rows, stream); status != cudaSuccess) return status;
      }
      return cudaSuccess;
    };
  }

 private:
  int width_of(BufferId buffer) const {
    return binder_.plan[buffer].role == BufferRole::Cache ? 1 : binder_.plan[buffer].width;
  }

  void flush() {
    if (pending_.length == 0) return;
    launches_.emplace_back([chain = pending_, rows = rows_](const RowCounts& max_rows, cudaStream_t stream) {
      return row::launch_chain(chain, rows.count(max_rows), stream);
    });
    pending_ = {binder_.live(rows_)};
  }

  Binder& binder_;
  const Rows rows_;
  row::Chain pending_;
  std::vector<Launch> launches_;
};

}  // namespace

std::size_t scratch_bytes(const Plan& plan, const op::Sample& op) {
  return plan[op.logits].bytes(plan.capacity);
}

Launch bind_chain(Binder& binder, const RowChain& chain) {
  ChainBinder kernels(binder, chain.rows);
  for (const Op& op : chain.ops) std::visit(kernels, op);
  return kernels.finish();
}

}  // namespace moesaic::cuda
