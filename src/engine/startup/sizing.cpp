#include "engine/startup/sizing.h"

#include <algorithm>

#include "core/environment.h"
#include "core/error.h"
#include "engine/startup/cache_sizing.h"
#include "sched/cache/window_blocks.h"
#include "sched/speculation/ngram_drafter.h"

namespace moesaic {
namespace {

constexpr int kDefaultSequences = 256;
constexpr int kMaxStepTokens = 1 << 20;
constexpr int kMaxModelLen = 1 << 24;

void check_range(const char* flag, std::int64_t value, std::int64_t max) {
  if (value < 1 || value > max) fail("{} {}: expected 1 to {}", flag, value, max);
}

void check_length(int length, int max_positions) {
  check_range("--max-model-len", length, kMaxModelLen);
  if (length > max_positions && !environment::switched_on({"VLLM_ALLOW_LONG_MAX_MODEL_LEN"})) {
    fail("--max-model-len {}: the checkpoint has {} positions; VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 allows more",
         length, max_positions);
  }
}

void check_speculation(const SpeculationOptions& speculation) {
  check_range("--speculative-config: num_speculative_tokens", speculation.tokens, kMaxDraftTokens);
  if (speculation.method != SpeculationOptions::Method::Ngram) return;
  check_range("--speculative-config: prompt_lookup_max", speculation.lookup_max, kMaxNgramLookup);
  check_range("--speculative-config: prompt_lookup_min", speculation.lookup_min, speculation.lookup_max);
}

}  // namespace

std::size_t CacheRowBytes::context_bytes(const SchedulerLimits& limits, int length) const {
  return kv_blocks_for(length) * kv_block + peak_window_blocks(limits, length) * window_block;
}

WeightLayout weight_layout(const EngineOptions& options) {
  const char* source = options.weight_nz_mode ? "weight_nz_mode" : "VLLM_ASCEND_ENABLE_NZ";
  const std::string mode = options.weight_nz_mode ? std::to_string(*options.weight_nz_mode)
                                                  : environment::value({source}).value_or("1");
  if (mode != "0" && mode != "1" && mode != "2") fail("{} is {}: expected 0, 1 or 2", source, mode);
  return mode == "0" ? WeightLayout::Plain : WeightLayout::Tiled;
}

std::string_view describe(WeightLayout layout) {
  return layout == WeightLayout::Tiled ? "NZ tiles" : "plain rows";
}

std::string describe(const SpeculationOptions& speculation) {
  if (speculation.method == SpeculationOptions::Method::Mtp)
    return fmt::format("mtp with {} tokens", speculation.tokens);
  return fmt::format("ngram with {} tokens and lookups of {} to {}", speculation.tokens,
                     speculation.lookup_min, speculation.lookup_max);
}

SchedulerLimits choose_step_limits(const EngineOptions& options, Diagnostics diagnostics) {
  const int step_tokens = std::clamp(options.max_num_batched_tokens, 1, kMaxStepTokens);
  const int sequences = options.max_num_seqs.value_or(std::min(kDefaultSequences, step_tokens));
  diagnostics.attempt(
      [&] { check_range("--max-num-batched-tokens", options.max_num_batched_tokens, kMaxStepTokens); });
  diagnostics.attempt([&] {
    check_range("--max-num-seqs", sequences, kMaxStepTokens);
    if (sequences > step_tokens)
      fail("--max-num-batched-tokens {} is below --max-num-seqs {}", step_tokens, sequences);
  });
  diagnostics.attempt([&] {
    if (options.long_prefill_token_threshold < 0)
      fail("--long-prefill-token-threshold {}: expected at least 0", options.long_prefill_token_threshold);
  });
  if (options.speculation) diagnostics.attempt([&] { check_speculation(*options.speculation); });
  return {.max_sequences = std::clamp(sequences, 1, step_tokens),
          .max_step_tokens = step_tokens,
          .max_chunk_tokens = options.long_prefill_token_threshold,
          .chunked_prefill = options.enable_chunked_prefill,
          .by_priority = options.priority_scheduling,
          .prefix_caching = options.enable_prefix_caching,
          .max_drafts = options.speculation ? options.speculation->tokens : 0,
          .draft_layer = options.speculation && options.speculation->wants_draft_layer()};
}

Sizes choose_sizes(const EngineOptions& options, const SchedulerLimits& step, const ModelNeeds& needs,
                   std::size_t memory_bytes, Diagnostics diagnostics) {
  const int length = options.max_model_len.value_or(needs.max_positions);
  Sizes sizes{std::clamp(length, 1, kMaxModelLen), step};
  SchedulerLimits& limits = sizes.limits;
  limits.window = needs.window;
  limits.kv_blocks = kv_blocks_for(sizes.max_model_len);
  limits.window_blocks = peak_window_blocks(limits, sizes.max_model_len);
  limits.state_slots = needs.cache_rows.state_slot > 0 ? 1 : 0;
  diagnostics.attempt([&] { check_length(length, needs.max_positions); });
  diagnostics.attempt([&] {
    try {
      fit_caches(options, needs, memory_bytes, sizes);
    } catch (const Error& fault) {
      sizes.want_of_memory = fault.what();
      throw;
    }
  });
  diagnostics.attempt([&] {
    if (!step.chunked_prefill && step.max_step_tokens < sizes.max_model_len) {
      fail("--no-enable-chunked-prefill: --max-num-batched-tokens {} is below the context length, {}",
           step.max_step_tokens, sizes.max_model_len);
    }
  });
  return sizes;
}

}  // namespace moesaic
