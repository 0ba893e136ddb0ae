#include <algorithm>

#include "backend/cuda/fuse_rows.h"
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

row::Op lower(Binder& b, const op::MoeSum& o) {
  return row::MoeSum{b.rows(o.rows), b.rows(o.pair_rows), b.rows(o.weights), b.rows(o.output)};
}

Launch bind_sample(Binder& b, const op::Sample& op) {
  if (b.plan[op.logits].width > 1 << kTokenIdBits)
    fail("--device cuda: the vocabulary has over {} tokens", 1 << kTokenIdBits);
  const Rows rows = b.plan[op.logits].rows;
  SampleArguments arguments{b.live(rows),
                            b.rows(op.logits),
                            b.rows(op.requests),
                            b.rows_on_host(op.edits),
                            b.rows_on_host(op.masks),
                            b.rows(op.output),
                            b.rows(op.logits)};
  arguments.edited.data = b.take_scratch(scratch_bytes(b.plan, op));
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    return launch_sample(arguments, rows.count(max_rows), stream);
  };
}

bool has_own_kernel(const Op& op) {
  return std::holds_alternative<op::Sample>(op) || std::holds_alternative<op::Route>(op);
}

row::Op lower_any(Binder& binder, const Op& op) {
  return std::visit(
      [&](const auto& description) -> row::Op {
        if constexpr (requires { lower(binder, description); }) {
          return lower(binder, description);
        } else {
          fail("the CUDA back end cannot run this op in a row chain");
        }
      },
      op);
}

int widest_row(const Plan& plan, std::span<const Op> ops) {
  int widest = 1;
  for (const Op& op : ops) {
    for (const auto& [buffer, access] : operands_of(op)) {
      if (plan[buffer].role != BufferRole::Cache) widest = std::max(widest, plan[buffer].width);
    }
  }
  return widest;
}

// Gathers the ops into as few kernels as will hold them.
void bind_light_ops(Binder& binder, const Rows& rows, std::span<const Op> ops,
                    std::vector<Launch>& launches) {
  std::vector<row::Op> lowered;
  for (const Op& op : ops) lowered.push_back(lower_any(binder, op));
  std::size_t next = 0;
  if (std::optional<FusedRows> fused = binder.fuses ? fuse_rows(binder, rows, ops, lowered) : std::nullopt) {
    launches.push_back(std::move(fused->launch));
    next = fused->op_count;
  }
  for (; next < ops.size(); next += row::kMaxChainOps) {
    const std::size_t count = std::min<std::size_t>(ops.size() - next, row::kMaxChainOps);
    row::Chain chain{binder.live(rows), widest_row(binder.plan, ops.subspan(next, count)),
                     static_cast<int>(count)};
    std::copy_n(&lowered[next], count, chain.ops);
    launches.emplace_back([chain, rows](const RowCounts& max_rows, cudaStream_t stream) {
      return row::launch_chain(chain, rows.count(max_rows), stream);
    });
  }
}

}  // namespace

std::size_t scratch_bytes(const Plan& plan, const op::Sample& op) {
  return plan[op.logits].bytes(plan.capacity);
}

Launch bind_chain(Binder& binder, const RowChain& chain) {
  std::vector<Launch> launches;
  for (auto next = chain.ops.begin();; ++next) {
    const auto first = std::exchange(next, std::find_if(next, chain.ops.end(), has_own_kernel));
    bind_light_ops(binder, chain.rows, {first, next}, launches);
    if (next == chain.ops.end()) break;
    const auto* sample = std::get_if<op::Sample>(&*next);
    launches.push_back(sample != nullptr ? bind_sample(binder, *sample)
                                         : bind_op(binder, std::get<op::Route>(*next)));
  }
  return [launches = std::move(launches)](const RowCounts& max_rows, cudaStream_t stream) {
    for (const Launch& launch : launches) {
      if (const cudaError_t status = launch(max_rows, stream); status != cudaSuccess) return status;
    }
    return cudaSuccess;
  };
}

}  // namespace moesaic::cuda
