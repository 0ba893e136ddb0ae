#include "engine/startup/cache_sizing.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/memory/allocation.h"
#include "sched/cache/window_blocks.h"

namespace moesaic {
namespace {

constexpr int kMaxKvBlocks = INT_MAX / kKvBlockSize;
constexpr double kMaxHostFraction = 0.9;  // of what the model leaves: the system needs some too
constexpr double kMinHostFraction = 0.1;  // for a model that leaves less than requests may take
// These many state slots let a few sequences run and keep their snapshots.
constexpr std::size_t kFewStateSlots = 16;
// One sequence needs these many to keep snapshots of its prompt's end and of its reply.
constexpr std::size_t kMinCachingStateSlots = 3;
// The window blocks are enough for all sequences that fit the KV blocks, if those are at least this long.
constexpr int kTypicalLength = 2048;

// The caches may be asked to take up to `max_bytes`, and otherwise take `default_bytes`.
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
                        std::size_t sequence_bytes) {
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
  return {left, std::clamp(sequence_bytes, spare / 2, spare)};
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

CacheBudget cache_budget(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                         const Sizes& sizes) {
  if (!(options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1)) {
    fail("--gpu-memory-utilization {}: expected above 0, and at most 1", options.gpu_memory_utilization);
  }
  if (needs.device) return device_budget(options, needs, *needs.device, memory_bytes);
  const CacheRowBytes& rows = needs.cache_rows;
  const std::size_t states = options.state_cache_memory_bytes
                                 ? *options.state_cache_memory_bytes * needs.ranks
                                 : kFewStateSlots * rows.state_slot;
  return host_budget(
      options, needs, memory_bytes,
      rows.context_bytes(sizes.limits, sizes.max_model_len) + (rows.state_slot > 0 ? states : 0));
}

// A flag gives the size for each rank.
std::optional<std::size_t> asked_bytes(const char* flag, std::optional<std::int64_t> asked, int ranks,
                                       std::size_t min_bytes, std::size_t max_bytes) {
  if (!asked) return std::nullopt;
  const std::size_t least = ceil_div(min_bytes, static_cast<std::size_t>(ranks));
  if (std::cmp_less(*asked, least) || std::cmp_greater(*asked, max_bytes / ranks))
    fail("{} {}: expected {} to {}, which is the memory that the model leaves", flag, *asked, least,
         max_bytes / ranks);
  return *asked * ranks;
}

// By default the states take half of the caches' memory, or as much again as a KV cache of a given size. They
// make way for a context length that was asked for.
std::size_t default_state_slots(const EngineOptions& options, const CacheRowBytes& rows,
                                const CacheBudget& budget, std::optional<std::size_t> kv_bytes,
                                const Sizes& sizes) {
  const SchedulerLimits& limits = sizes.limits;
  const auto left_by = [](std::size_t taken, std::size_t bytes) { return bytes - std::min(taken, bytes); };
  std::size_t bytes = budget.default_bytes / 2;
  if (kv_bytes) {
    bytes = std::min(std::max(*kv_bytes, kFewStateSlots * rows.state_slot),
                     left_by(*kv_bytes, budget.max_bytes) / 2);
  } else {
    const std::size_t context = rows.context_bytes(limits, sizes.max_model_len);
    if (options.max_model_len || context + kFewStateSlots * rows.state_slot <= budget.default_bytes)
      bytes = std::min(bytes, left_by(context, budget.default_bytes));
  }
  const std::size_t sequences = limits.max_sequences;
  if (!limits.prefix_caching) return std::clamp<std::size_t>(bytes / rows.state_slot, 1, sequences);
  return std::clamp(bytes / rows.state_slot, kMinCachingStateSlots, std::max(4 * sequences, kFewStateSlots));
}

// Running sequences leave half of the slots to snapshots, or a quarter if their number was asked for.
void fit_sequences(const EngineOptions& options, std::size_t slot_bytes, SchedulerLimits& limits) {
  const int snapshots = limits.prefix_caching ? limits.state_slots / (options.max_num_seqs ? 4 : 2) : 0;
  const int sequences = limits.state_slots - snapshots;
  if (sequences >= limits.max_sequences) return;
  if (options.max_num_seqs) {
    log::warning(
        "Using --max-num-seqs {}: a sequence's recurrent state takes {}, and there is room for {}, of which "
        "{} are "
        "for snapshots; --state-cache-memory-bytes sets that room",
        sequences, format_bytes(slot_bytes), limits.state_slots, snapshots);
  }
  limits.max_sequences = sequences;
}

void fit_length(const EngineOptions& options, const CacheRowBytes& rows, std::size_t bytes, Sizes& sizes) {
  const auto needed = [&](int length) { return rows.context_bytes(sizes.limits, length); };
  const int length = sizes.max_model_len;
  if (needed(length) <= bytes) return;
  const std::string shortage =
      fmt::format("{} tokens need {} of KV cache, but {} {}", length, format_bytes(needed(length)),
                  options.kv_cache_memory_bytes ? "--kv-cache-memory-bytes gives" : "the memory left is",
                  format_bytes(bytes));
  int shorter = length / kKvBlockSize * kKvBlockSize;
  while (needed(shorter) > bytes) shorter -= kKvBlockSize;
  if (options.max_model_len || shorter == 0) fail("--max-model-len: {}", shortage);
  sizes.max_model_len = shorter;
  log::warning("Using --max-model-len {}: {}", shorter, shortage);
}

// One sequence must fit already. The memory beyond it is divided as sequences of a typical length use it,
// with a second window for each in the prefix cache.
void fit_blocks(const EngineOptions& options, const CacheRowBytes& rows, std::size_t bytes, Sizes& sizes) {
  SchedulerLimits& limits = sizes.limits;
  const int length = sizes.max_model_len;
  const int typical = kv_blocks_for(std::min(length, kTypicalLength));
  const int windows = limits.window == 0 ? 0 : 2 * (kv_blocks_for(std::min(limits.window, length)) + 1);
  const double window_share = std::min(1.0, static_cast<double>(windows) / typical);
  const double block_bytes =
      static_cast<double>(rows.kv_block) + window_share * static_cast<double>(rows.window_block);
  const auto spare = static_cast<double>(bytes - rows.context_bytes(limits, length));
  double more = std::min<double>(spare / std::max(block_bytes, 1.0), kMaxKvBlocks - kv_blocks_for(length));
  // KV blocks beyond what the sequences can fill only keep prefixes, so they must be asked for. If no layer
  // uses them, they cost only their bookkeeping.
  const double fillable = (limits.max_sequences - 1.0) * kv_blocks_for(length);
  if (!options.kv_cache_memory_bytes || block_bytes == 0) more = std::min(more, fillable);
  limits.kv_blocks = kv_blocks_for(length) + static_cast<int>(more);
  limits.window_blocks = peak_window_blocks(limits, length) + static_cast<int>(more * window_share);
}

}  // namespace

void fit_caches(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                Sizes& sizes) {
  const CacheRowBytes& rows = needs.cache_rows;
  const CacheBudget budget = cache_budget(options, needs, memory_bytes, sizes);
  const std::optional<std::size_t> kv_bytes =
      asked_bytes("--kv-cache-memory-bytes", options.kv_cache_memory_bytes, needs.ranks, 1, budget.max_bytes);
  if (rows.state_slot > 0) {
    const std::size_t left = budget.max_bytes - kv_bytes.value_or(0);
    const std::optional<std::size_t> state_bytes = asked_bytes(
        "--state-cache-memory-bytes", options.state_cache_memory_bytes, needs.ranks, rows.state_slot, left);
    const std::size_t slots = state_bytes ? *state_bytes / rows.state_slot
                                          : default_state_slots(options, rows, budget, kv_bytes, sizes);
    sizes.limits.state_slots =
        static_cast<int>(std::min({slots, left / rows.state_slot, std::size_t{kMaxKvBlocks}}));
    if (sizes.limits.state_slots == 0) {
      fail("a sequence's recurrent state takes {}, but the model {} only {} of memory",
           format_bytes(rows.state_slot), kv_bytes ? "and --kv-cache-memory-bytes leave" : "leaves",
           format_bytes(left));
    }
    fit_sequences(options, rows.state_slot, sizes.limits);
  } else if (options.state_cache_memory_bytes) {
    log::warning("--state-cache-memory-bytes has no effect: this model has no recurrent layers");
  }
  const std::size_t bytes = kv_bytes.value_or(
      budget.default_bytes - std::min(rows.state_cache_bytes(sizes.limits), budget.default_bytes));
  fit_length(options, rows, bytes, sizes);
  fit_blocks(options, rows, bytes, sizes);
}

}  // namespace moesaic
