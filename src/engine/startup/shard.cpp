#include "engine/startup/shard.h"

#include <cstdint>
#include <set>
#include <utility>

#include "comm/collectives.h"
#include "core/error.h"
#include "core/progress.h"
#include "engine/startup/cache_types.h"
#include "program/caches.h"
#include "program/passes/passes.h"

namespace moesaic {

Shard::Shard(Model recorded, const EngineOptions& options, const SchedulerLimits& step, int replicas,
             const CompileOptions& how)
    : model(std::move(recorded)), compile_options(how) {
  Program& program = model.program;
  notices = choose_cache_types(program, options);
  // A token whose grammar mask comes late is taken back, like a draft.
  set_log_tokens(program, step.max_drafts + 1);
  skip_unread_rows(program, model.io.backbone);
  if (model.io.draft) skip_unread_rows(program, model.io.draft->layer);

  capacity[RowDomain::Tokens] = capacity[RowDomain::Outputs] = step.max_step_tokens;
  capacity[RowDomain::Sequences] = step.max_sequences;
  capacity[RowDomain::LmHeadRows] = device_of(options).lm_head_rows;
  const std::int64_t received_tokens = std::int64_t{step.max_step_tokens} * replicas;
  if (received_tokens * model.experts.top_k > INT32_MAX / 2)
    fail("--max-num-batched-tokens {} is too many for {} replicas", step.max_step_tokens, replicas);
  capacity[RowDomain::ReceivedTokens] = static_cast<int>(received_tokens);
  capacity[RowDomain::ReceivedPairs] = static_cast<int>(received_tokens * model.experts.max_pairs_per_token);
}

void Shard::set_cache_size(const Sizes& sizes) {
  capacity[RowDomain::KvBlocks] = sizes.limits.kv_blocks;
  capacity[RowDomain::WindowBlocks] = sizes.limits.window_blocks;
  capacity[RowDomain::StateSlots] = sizes.limits.state_slots;
  const int table_width = kv_blocks_for(sizes.max_model_len);
  model.program[model.io.attention.block_table].width = table_width;
  if (sizes.limits.window > 0) model.program[model.io.window_attention.block_table].width = table_width;
}

CacheRowBytes Shard::cache_row_bytes() const {
  const Program& program = model.program;
  return {program.cache_row_bytes(RowDomain::KvBlocks), program.cache_row_bytes(RowDomain::WindowBlocks),
          program.cache_row_bytes(RowDomain::StateSlots)};
}

void Shard::count_weight_bytes(bool first_of_node) {
  WeightBytes bytes;
  std::set<Weight> seen;
  for (const std::vector<Op>& graph : model.program.graphs) {
    for (const Op& op : graph) {
      const std::vector<Weight> weights = weights_of(op);
      if (weights.empty() || (!first_of_node && std::holds_alternative<op::Embed>(op))) continue;
      const bool of_experts = model.program.is_expert_op(op);
      for (const Weight& weight : weights) {
        if (!seen.insert(weight).second) continue;
        const WeightInfo& info = weight->info();
        const bool mapped = compile_options.layout == WeightLayout::Plain && weight->in_place() != nullptr;
        bytes.all += info.bytes();
        // Scales are always copied.
        bytes.resident += info.bytes() - (mapped ? info.rows * info.row_bytes() : 0);
        if (of_experts) bytes.experts += info.bytes();
      }
    }
  }
  weight_bytes = bytes;
}

// The links connect before the weights are read, so that no node waits for another to load.
std::unique_ptr<Executable> Shard::load(comm::Communicator& communicator, int rank) {
  CompiledProgram compiled = compile_on(*backend);
  if (communicator.layout().ranks() > 1) {
    backend->set_collectives(comm::make_collectives(communicator, rank, compiled, capacity,
                                                    backend->thread_pool(), std::move(link)));
  }
  compiled.program = {};  // This copy would otherwise stay in memory beside all the weights.
  const WeightLoading loading(weight_bytes.all);
  return compiled.load();
}

}  // namespace moesaic
