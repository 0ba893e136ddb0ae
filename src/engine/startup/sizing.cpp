#include "engine/startup/sizing.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "core/environment.h"
#include "core/error.h"
#include "core/log.h"
#include "core/memory/allocation.h"
#include "sched/ngram_drafter.h"

namespace moesaic {
namespace {

constexpr int kDefaultSequences = 256;
constexpr int kMaxStepTokens = 1 << 20;
constexpr int kMaxModelLen = 1 << 24;
constexpr int kMaxKvBlocks = INT_MAX / kKvBlockSize;
constexpr double kMaxHostFraction = 0.9;  // of what the model leaves: the system needs some too
constexpr double kMinHostFraction = 0.1;  // for a model that leaves less than requests may take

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

// A KV cache may be asked to take up to `max_bytes`, and otherwise takes `default_bytes`.
struct CacheBudget {
  std::size_t max_bytes, default_bytes;
};

std::size_t fraction_of(std::size_t bytes, double fraction) {
  return static_cast<std::size_t>(static_cast<double>(bytes) * fraction);
}

// Finds what the host's memory has left for the cache, and how much of that the cache takes by default. The
// model and the cache together stay under --gpu-memory-utilization, and the cache takes half of what is spare
// there, or more if one whole sequence needs it. The memory set aside for requests is not spare.
CacheBudget host_budget(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                        int length) {
  const std::size_t taken = needs.resident_bytes + needs.working_bytes;
  if (taken >= memory_bytes) {
    fail("the weights take {} and running them {} more, but this machine has {} of memory",
         format_bytes(needs.resident_bytes), format_bytes(needs.working_bytes), format_bytes(memory_bytes));
  }
  const std::size_t ceiling = fraction_of(memory_bytes, options.gpu_memory_utilization);
  if (taken >= ceiling && !options.kv_cache_memory_bytes) {
    fail(
        "--gpu-memory-utilization {} allows {} of this machine's {}, but the weights take {} and running "
        "them {} more",
        options.gpu_memory_utilization, format_bytes(ceiling), format_bytes(memory_bytes),
        format_bytes(needs.resident_bytes), format_bytes(needs.working_bytes));
  }
  const std::size_t left = memory_bytes - taken;
  const std::size_t beside_requests = left - std::min(needs.request_bytes, left);
  const std::size_t min_bytes = fraction_of(left, kMinHostFraction);
  if (beside_requests < min_bytes && !options.kv_cache_memory_bytes) {
    log::warning("The model leaves only {} of memory, and requests may take {} under load",
                 format_bytes(left), format_bytes(needs.request_bytes));
  }
  const std::size_t spare = std::min({ceiling - std::min(taken, ceiling), fraction_of(left, kMaxHostFraction),
                                      std::max(beside_requests, min_bytes)});
  return {left, std::clamp(kv_blocks_for(length) * needs.kv_block_bytes, spare / 2, spare)};
}

// On a GPU the cache takes the rest of the fraction that --gpu-memory-utilization gives.
CacheBudget device_budget(const EngineOptions& options, const ModelNeeds& needs, const DeviceMemory& device,
                          std::size_t host_bytes) {
  const std::size_t host_weights = needs.resident_bytes - std::min(needs.resident_bytes, device.weight_bytes);
  if (host_weights >= host_bytes) {
    fail("--cpu-moe: the experts take {}, but this machine has {} of memory", format_bytes(host_weights),
         format_bytes(host_bytes));
  }
  const std::size_t taken = device.weight_bytes + device.working_bytes;
  const std::size_t allowed =
      options.kv_cache_memory_bytes
          ? device.free_bytes
          : std::min(device.free_bytes, fraction_of(device.total_bytes, options.gpu_memory_utilization));
  if (taken >= allowed) {
    fail(
        "too little GPU memory: the weights take {} and running them {} more, but {} of {} is free and "
        "--gpu-memory-utilization is {}{}",
        format_bytes(device.weight_bytes), format_bytes(device.working_bytes),
        format_bytes(device.free_bytes), format_bytes(device.total_bytes), options.gpu_memory_utilization,
        options.cpu_moe ? "" : "; --cpu-moe leaves the experts in the host's memory");
  }
  return {allowed - taken, allowed - taken};
}

std::size_t cache_bytes(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                        int length) {
  if (!(options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1)) {
    fail("--gpu-memory-utilization {}: expected above 0, and at most 1", options.gpu_memory_utilization);
  }
  const CacheBudget budget = needs.device ? device_budget(options, needs, *needs.device, memory_bytes)
                                          : host_budget(options, needs, memory_bytes, length);
  const std::optional<std::int64_t> asked = options.kv_cache_memory_bytes;
  if (asked && (*asked < 1 || std::cmp_greater(*asked, budget.max_bytes / needs.ranks))) {
    fail("--kv-cache-memory-bytes {}: expected 1 to {}, which is the memory that the model leaves", *asked,
         budget.max_bytes / needs.ranks);
  }
  return asked ? *asked * needs.ranks : budget.default_bytes;
}

// Sets the number of KV blocks, and shortens a context length that was left open until one sequence fits.
void fit_cache(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
               Sizes& sizes) {
  const int length = sizes.max_model_len;
  const std::size_t budget = cache_bytes(options, needs, memory_bytes, length);
  auto kv_blocks = static_cast<int>(std::min(budget / needs.kv_block_bytes, std::size_t{kMaxKvBlocks}));
  // KV blocks beyond what the sequences can fill only keep prefixes, so they must be asked for.
  const std::int64_t fillable = std::int64_t{sizes.limits.max_sequences} * kv_blocks_for(length);
  if (!options.kv_cache_memory_bytes && fillable < kv_blocks) kv_blocks = static_cast<int>(fillable);
  if (kv_blocks < kv_blocks_for(length)) {
    const std::string shortage =
        fmt::format("{} tokens need {} of KV cache, but {} {}", length,
                    format_bytes(kv_blocks_for(length) * needs.kv_block_bytes),
                    options.kv_cache_memory_bytes ? "--kv-cache-memory-bytes gives" : "the memory left is",
                    format_bytes(budget));
    if (options.max_model_len || kv_blocks == 0) fail("--max-model-len: {}", shortage);
    sizes.max_model_len = kv_blocks * kKvBlockSize;
    log::warning("Using --max-model-len {}: {}", sizes.max_model_len, shortage);
  }
  sizes.limits.kv_blocks = kv_blocks;
}

}  // namespace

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
  return {
      .max_sequences = std::clamp(sequences, 1, step_tokens),
      .max_step_tokens = step_tokens,
      .max_chunk_tokens = options.long_prefill_token_threshold,
      .chunked_prefill = options.enable_chunked_prefill,
      .by_priority = options.priority_scheduling,
      .prefix_caching = options.enable_prefix_caching,
      .max_drafts = options.speculation ? options.speculation->tokens : 0,
      .draft_layer = options.speculation && options.speculation->method == SpeculationOptions::Method::Mtp};
}

Sizes choose_sizes(const EngineOptions& options, const SchedulerLimits& step, const ModelNeeds& needs,
                   std::size_t memory_bytes, Diagnostics diagnostics) {
  const int length = options.max_model_len.value_or(needs.max_positions);
  Sizes sizes{std::clamp(length, 1, kMaxModelLen), step};
  sizes.limits.kv_blocks = kv_blocks_for(sizes.max_model_len);
  diagnostics.attempt([&] { check_length(length, needs.max_positions); });
  diagnostics.attempt([&] { fit_cache(options, needs, memory_bytes, sizes); });
  diagnostics.attempt([&] {
    if (!step.chunked_prefill && step.max_step_tokens < sizes.max_model_len) {
      fail("--no-enable-chunked-prefill: --max-num-batched-tokens {} is below the context length, {}",
           step.max_step_tokens, sizes.max_model_len);
    }
  });
  return sizes;
}

}  // namespace moesaic
