#include "engine/startup/shard.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "comm/collectives.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/progress.h"
#include "engine/startup/cache_types.h"
#include "program/caches.h"
#include "program/passes/passes.h"

namespace moesaic {
namespace {

// Prompt logprobs go through the lm_head in chunks of at least this many rows.
constexpr int kMinLmHeadRows = 32;
// The default drafter makes long drafts only for few sequences, and a row of logits may take a megabyte.
constexpr int kMaxAdaptiveDraftRows = 256;
// This bounds the sampler's edits, which a GPU reads from pinned memory.
constexpr int kMaxLogitEdits = (64 << 20) / sizeof(LogitEdit);

// On a GPU, one launch covers all that a usual step samples.
int lm_head_capacity(const Device& device, const SchedulerLimits& step) {
  if (device.is_host) return device.lm_head_rows;
  const int drafts = std::clamp(step.max_drafts, 0, kMaxDraftTokens);
  int samples = std::min(step.max_sequences * (1 + drafts), step.max_step_tokens);
  if (step.adaptive_drafts) samples = std::min(samples, std::max(step.max_sequences, kMaxAdaptiveDraftRows));
  return std::min(device.lm_head_rows, std::max(samples, kMinLmHeadRows));
}

// The buffer has room for at least one edit of each token. ModelRunner lets a row that needs more than its
// own share run on into the next rows.
void bound_logit_edits(Model& model, int rows) {
  const int edits =
      std::min(model.vocabulary_size, ceil_div(std::max(kMaxLogitEdits, model.vocabulary_size), rows));
  model.program[model.io.sampling.edits].width = edits * int{sizeof(LogitEdit)};
}

// Returns why no step would gain from async scheduling, or null.
const char* obstacle_to_async_scheduling(const EngineOptions& options, const Model& model,
                                         const SchedulerLimits& step) {
  if (device_of(options).is_host || (options.cpu_moe && model.experts.count > 0))
    return "the CPU computes a step on the threads that would plan the next";
  if (!model.io.ngram_inputs.empty()) return "the host needs each token, to look up its n-gram embeddings";
  if (step.max_drafts > 0 && !step.adaptive_drafts)
    return "with --speculative-config, every step waits for its drafts";
  return nullptr;
}

}  // namespace

Shard::Shard(Model recorded, const EngineOptions& options, const SchedulerLimits& step, int replicas,
             const CompileOptions& how)
    : model(std::move(recorded)), compile_options(how) {
  Program& program = model.program;
  notices = choose_cache_types(program, options);
  const Device& device = device_of(options);
  const char* const obstacle = obstacle_to_async_scheduling(options, model, step);
  async_scheduling = obstacle == nullptr && options.async_scheduling.value_or(true);
  if (obstacle != nullptr && options.async_scheduling.value_or(false))
    notices.push_back(fmt::format("--async-scheduling has no effect: {}", obstacle));
  // A token whose grammar mask comes late is taken back, like a draft.
  set_log_tokens(program, step.max_drafts + 1);
  skip_unread_rows(program, model.io.backbone);
  if (model.io.draft) skip_unread_rows(program, model.io.draft->layer);

  capacity[RowDomain::Tokens] = capacity[RowDomain::Outputs] = step.max_step_tokens;
  capacity[RowDomain::Sequences] = step.max_sequences;
  capacity[RowDomain::LmHeadRows] = lm_head_capacity(device, step);
  bound_logit_edits(model, capacity[RowDomain::LmHeadRows]);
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
