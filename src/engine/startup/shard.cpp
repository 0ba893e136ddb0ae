#include "engine/startup/shard.h"

#include <set>

#include "core/error.h"
#include "program/caches.h"
#include "program/passes/passes.h"
#include "program/walk.h"

namespace moesaic {
namespace {

// Bounds the logits' memory. At this many rows the head is limited by arithmetic, so more would gain little.
constexpr int kHeadRows = 32;

}  // namespace

Shard::Shard(Model recorded, const EngineOptions& options, const SchedulerLimits& step, int replicas,
             bool fused)
    : model(std::move(recorded)) {
  Program& program = model.program;
  if (const auto type = parse_cache_type(options.kv_cache_dtype)) set_cache_type(program, *type);
  skip_unread_rows(program, model.ports.trunk);
  if (model.ports.draft) skip_unread_rows(program, model.ports.draft->layer);
  if (fused) fuse_gated_matmuls(program);

  RowCounts capacity;
  capacity[RowDomain::Tokens] = capacity[RowDomain::Outputs] = step.max_step_tokens;
  capacity[RowDomain::Sequences] = step.max_sequences;
  capacity[RowDomain::HeadRows] = kHeadRows;
  const std::int64_t guests = std::int64_t{step.max_step_tokens} * replicas;
  if (guests * model.experts.top_k > INT32_MAX / 2)
    fail("--max-num-batched-tokens {} is too many for {} replicas", step.max_step_tokens, replicas);
  capacity[RowDomain::Guests] = static_cast<int>(guests);
  capacity[RowDomain::GuestPairs] = static_cast<int>(guests * model.experts.most_pairs_of_a_token);
  plan = make_plan(program, capacity);
}

void Shard::make_room(const Sizes& sizes) {
  plan.capacity[RowDomain::Pages] = sizes.limits.pages;
  plan.buffers[static_cast<std::size_t>(model.ports.placement.page_table)].width =
      pages_for(sizes.max_model_len);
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
