#include "engine/startup/shard.h"

#include <set>

#include "core/error.h"
#include "program/caches.h"
#include "program/passes/passes.h"
#include "program/walk.h"

namespace moesaic {
namespace {

// Bounds the logits' memory. At this many rows the head is limited by arithmetic, so more would gain little.
constexpr int kLmHeadRows = 32;

}  // namespace

Shard::Shard(Model recorded, const EngineOptions& options, const SchedulerLimits& step, int replicas,
             bool fused)
    : model(std::move(recorded)) {
  Program& program = model.program;
  if (const auto type = parse_cache_type(options.kv_cache_dtype)) set_cache_type(program, *type);
  skip_unread_rows(program, model.io.backbone);
  if (model.io.draft) skip_unread_rows(program, model.io.draft->layer);
  if (fused) fuse_gated_matmuls(program);

  RowCounts capacity;
  capacity[RowDomain::Tokens] = capacity[RowDomain::Outputs] = step.max_step_tokens;
  capacity[RowDomain::Sequences] = step.max_sequences;
  capacity[RowDomain::LmHeadRows] = kLmHeadRows;
  const std::int64_t received_tokens = std::int64_t{step.max_step_tokens} * replicas;
  if (received_tokens * model.experts.top_k > INT32_MAX / 2)
    fail("--max-num-batched-tokens {} is too many for {} replicas", step.max_step_tokens, replicas);
  capacity[RowDomain::ReceivedTokens] = static_cast<int>(received_tokens);
  capacity[RowDomain::ReceivedPairs] =
      static_cast<int>(received_tokens * model.experts.most_pairs_of_a_token);
  plan = make_plan(program, capacity);
}

void Shard::make_room(const Sizes& sizes) {
  plan.capacity[RowDomain::KvBlocks] = sizes.limits.kv_blocks;
  plan.buffers[static_cast<std::size_t>(model.io.attention.block_table)].width =
      kv_blocks_for(sizes.max_model_len);
  place_buffers(plan);
}

void Shard::weigh(WeightLayout layout, bool first_of_node) {
  WeightBytes bytes;
  std::set<Weight> seen;
  for_each_op(plan, [&](const Op& op) {
    const std::vector<Weight> weights = weights_of(op);
    if (weights.empty()) return;
    const bool of_experts = is_of_experts(plan, op);
    for (const Weight& weight : weights) {
      if (!first_of_node && std::holds_alternative<op::Embed>(op)) continue;
      if (!seen.insert(weight).second) continue;
      const WeightInfo& info = weight->info();
      const bool mapped = layout == WeightLayout::Plain && weight->in_place() != nullptr;
      bytes.all += info.bytes();
      bytes.resident +=
          info.bytes() - (mapped ? info.rows * info.row_bytes() : 0);  // scales are always copied
      if (of_experts) bytes.experts += info.bytes();
    }
  });
  weight_bytes = bytes;
}

}  // namespace moesaic
