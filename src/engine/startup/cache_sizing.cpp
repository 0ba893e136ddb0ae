#include "engine/startup/cache_sizing.h"

#include <algorithm>
#include <climits>
#include <ranges>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/log.h"
#include "core/memory/allocation.h"
#include "engine/startup/devices.h"
#include "sched/cache/state_slots.h"
#include "sched/cache/window_blocks.h"

namespace moesaic {
namespace {

constexpr int kMaxKvBlocks = INT_MAX / kKvBlockSize;
constexpr double kMaxHostFraction = 0.9;  // of what the model leaves: the system needs some too
constexpr double kMinHostFraction = 0.1;  // for a model that leaves less than requests may take
// This many state slots let a few sequences run and keep their snapshots.
constexpr std::size_t kFewStateSlots = 16;
// The window blocks are enough for all sequences that fit the KV blocks, if those are at least this long.
constexpr int kTypicalLength = 2048;
// If every layer has a window, KV blocks only name prefixes, and there are this many for each window block.
constexpr std::int64_t kNamesPerWindowBlock = 16;

// The caches may be asked to take up to `max_bytes`, and otherwise take `default_bytes`. Beyond
// `safe_bytes` they take memory that should stay free.
struct CacheBudget {
  std::size_t max_bytes, default_bytes, safe_bytes;
};

std::size_t fraction_of(std::size_t bytes, double fraction) {
  return static_cast<std::size_t>(static_cast<double>(bytes) * fraction);
}

// Finds what the host's memory has left for the cache, and how much of that the cache takes by default. The
// model and the cache together stay under --gpu-memory-utilization, and the cache takes half of what is spare
// there, or more if `wanted_bytes` is more. The memory set aside for requests is not spare.
CacheBudget host_budget(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                        std::size_t wanted_bytes) {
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
  return {left, std::clamp(wanted_bytes, spare / 2, spare),
          std::min(beside_requests, fraction_of(left, kMaxHostFraction))};
}

const char* hint_at_gpu_experts(const EngineOptions& options) {
  return offloads_experts(options) && options.gpu_experts > 0 ? "; a lower --gpu-experts leaves more" : "";
}

// On a GPU the cache takes the rest of the fraction that --gpu-memory-utilization gives.
CacheBudget device_budget(const EngineOptions& options, const ModelNeeds& needs, const DeviceMemory& device,
                          std::size_t host_bytes) {
  const std::size_t host_weights = needs.resident_bytes - std::min(needs.resident_bytes, device.weight_bytes);
  if (options.cpu_moe && host_weights + needs.working_bytes >= host_bytes) {
    fail("--cpu-moe: the experts take {} and running them {} more, but this machine has {} of memory",
         format_bytes(host_weights), format_bytes(needs.working_bytes), format_bytes(host_bytes));
  }
  const std::size_t taken = device.weight_bytes + device.working_bytes;
  const std::size_t ceiling =
      std::min(device.free_bytes, fraction_of(device.total_bytes, options.gpu_memory_utilization));
  const std::size_t allowed = options.kv_cache_memory_bytes ? device.free_bytes : ceiling;
  if (taken >= allowed) {
    fail(
        "too little GPU memory: the weights take {} and running them {} more, but {} of {} is free and "
        "--gpu-memory-utilization is {}{}",
        format_bytes(device.weight_bytes), format_bytes(device.working_bytes),
        format_bytes(device.free_bytes), format_bytes(device.total_bytes), options.gpu_memory_utilization,
        options.cpu_moe ? hint_at_gpu_experts(options)
                        : "; --cpu-moe leaves the experts in the host's memory");
  }
  return {allowed - taken, allowed - taken, ceiling - std::min(taken, ceiling)};
}

// Returns the window blocks that go with this many KV blocks. They hold two prompts that are being computed,
// and two windows for each sequence of a typical length: its own, and one in the prefix cache. Beyond one
// window for each running sequence, they take no more memory than the KV blocks: a window block of
// DeepSeek-V4 is over twenty times as large as a KV block.
int window_blocks_beside(const CacheRowBytes& rows, int kv_blocks, const SchedulerLimits& limits,
                         int length) {
  if (limits.window == 0) return 0;
  const std::int64_t window = kv_blocks_for(std::min(limits.window, length)) + 1;
  std::int64_t windows = 2 * window * kv_blocks / kv_blocks_for(std::min(length, kTypicalLength));
  if (rows.kv_block > 0 && rows.window_block > 0) {
    const auto as_large = static_cast<std::int64_t>(kv_blocks * rows.kv_block / rows.window_block);
    windows = std::min(windows, std::max(as_large, window * limits.max_sequences));
  }
  return static_cast<int>(
      std::min<std::int64_t>(2 * peak_window_blocks(limits, length) + windows, kv_blocks));
}

std::size_t bytes_with_windows(const CacheRowBytes& rows, int kv_blocks, const Sizes& sizes) {
  return kv_blocks * rows.kv_block +
         window_blocks_beside(rows, kv_blocks, sizes.limits, sizes.max_model_len) * rows.window_block;
}

// More state slots than this would only keep the snapshots of conversations whose KV blocks are gone.
std::size_t max_useful_slots(const SchedulerLimits& limits) {
  const std::size_t sequences = limits.max_sequences;
  return limits.prefix_caching ? std::max(4 * sequences, kFewStateSlots) : sequences;
}

// Returns the state slots that it is worth going beyond the default share of memory for.
std::size_t wanted_slots(const EngineOptions& options, const SchedulerLimits& limits) {
  const std::size_t with_anchors = options.max_num_seqs ? std::size_t{2} * limits.max_sequences + 1 : 0;
  return std::min(std::max(with_anchors, 2 * kFewStateSlots), max_useful_slots(limits));
}

CacheBudget cache_budget(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                         const Sizes& sizes) {
  if (!(options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1)) {
    fail("--gpu-memory-utilization {}: expected above 0, and at most 1", options.gpu_memory_utilization);
  }
  if (needs.device) return device_budget(options, needs, *needs.device, memory_bytes);
  const CacheRowBytes& rows = needs.cache_rows;
  std::size_t states = wanted_slots(options, sizes.limits) * rows.state_slot;
  if (states > 0 && options.state_cache_memory_bytes)
    states = *options.state_cache_memory_bytes * needs.ranks;
  const std::size_t context = bytes_with_windows(rows, kv_blocks_for(sizes.max_model_len), sizes);
  return host_budget(options, needs, memory_bytes, states + std::max(context, states));
}

// A flag gives the size for each rank.
std::optional<std::size_t> asked_bytes(const char* flag, std::optional<std::int64_t> asked, int ranks,
                                       std::size_t max_bytes) {
  if (!asked) return std::nullopt;
  if (*asked < 1 || std::cmp_greater(*asked, max_bytes / ranks))
    fail("{} {}: expected 1 to {}, which is the memory that the model leaves", flag, *asked,
         max_bytes / ranks);
  return *asked * ranks;
}

// By default the states take half of the caches' memory, or as much again as a KV cache of a given size. They
// take more for a number of sequences that was asked for, and make way for a context length that was.
std::size_t default_state_slots(const EngineOptions& options, const CacheRowBytes& rows,
                                const CacheBudget& budget, std::optional<std::size_t> kv_bytes,
                                const Sizes& sizes) {
  const SchedulerLimits& limits = sizes.limits;
  const auto left_by = [](std::size_t taken, std::size_t bytes) { return bytes - std::min(taken, bytes); };
  const std::size_t wanted = (options.max_num_seqs ? wanted_slots(options, limits) : 0) * rows.state_slot;
  const std::size_t few = kFewStateSlots * rows.state_slot;
  std::size_t bytes =
      std::clamp(wanted, budget.default_bytes / 2, budget.default_bytes - budget.default_bytes / 4);
  if (kv_bytes) {
    bytes = std::min(std::max({*kv_bytes, few, wanted}), left_by(*kv_bytes, budget.max_bytes) / 2);
  } else {
    const std::size_t context = rows.context_bytes(limits, sizes.max_model_len);
    if (options.max_model_len || context + few <= budget.default_bytes)
      bytes = std::min(bytes, left_by(context, budget.default_bytes));
  }
  const std::size_t least = limits.prefix_caching ? kSlotsPerSequence : 1;
  return std::clamp(bytes / rows.state_slot, least, max_useful_slots(limits));
}

// Running sequences leave a slot for each one's anchor, and one for an anchor that moves. If their number was
// asked for, they leave only a quarter of the slots.
void fit_sequences(const EngineOptions& options, std::size_t slot_bytes, SchedulerLimits& limits) {
  const int slots = limits.state_slots;
  const int beside_snapshots =
      std::max(options.max_num_seqs ? slots - ceil_div(slots, 4) : (slots - 1) / 2, 1);
  const int sequences = limits.prefix_caching ? beside_snapshots : slots;
  if (sequences >= limits.max_sequences) return;
  if (options.max_num_seqs) {
    log::warning(
        "Using --max-num-seqs {}: --state-cache-memory-bytes has room for {} recurrent states of {}, "
        "and {} of those are for snapshots",
        sequences, slots, format_bytes(slot_bytes), slots - sequences);
  }
  limits.max_sequences = sequences;
}

// A length that was left open also leaves room for the windows of other sequences.
void fit_length(const EngineOptions& options, const CacheRowBytes& rows, std::size_t bytes, Sizes& sizes) {
  const SchedulerLimits& limits = sizes.limits;
  const auto needed = [&](int length) {
    if (options.max_model_len) return rows.context_bytes(limits, length);
    const int blocks = kv_blocks_for(length);
    const int windows =
        std::min(window_blocks_beside(rows, blocks, limits, length), 4 * peak_window_blocks(limits, length));
    return blocks * rows.kv_block + windows * rows.window_block;
  };
  const int length = sizes.max_model_len;
  if (needed(length) <= bytes) return;
  const std::string shortage =
      fmt::format("{} tokens need {} of KV cache, but {} {}{}", length, format_bytes(needed(length)),
                  options.kv_cache_memory_bytes ? "--kv-cache-memory-bytes gives" : "the memory left is",
                  format_bytes(bytes), options.kv_cache_memory_bytes ? "" : hint_at_gpu_experts(options));
  int shorter = length / kKvBlockSize * kKvBlockSize;
  while (shorter > 0 && needed(shorter) > bytes) shorter -= kKvBlockSize;
  if (options.max_model_len || shorter == 0) fail("--max-model-len: {}", shortage);
  sizes.max_model_len = shorter;
  log::warning("Using --max-model-len {}: {}", shorter, shortage);
}

// One sequence must fit already.
void fit_blocks(const EngineOptions& options, const CacheRowBytes& rows, std::size_t bytes, Sizes& sizes) {
  SchedulerLimits& limits = sizes.limits;
  const int context = kv_blocks_for(sizes.max_model_len);
  // KV blocks beyond what the sequences can fill only keep prefixes, so they must be asked for.
  const std::int64_t fillable =
      std::min<std::int64_t>(std::int64_t{limits.max_sequences} * context, kMaxKvBlocks);
  const bool asked = options.kv_cache_memory_bytes && rows.kv_block + rows.window_block > 0;
  const auto more = std::views::iota(context + 1, (asked ? kMaxKvBlocks : static_cast<int>(fillable)) + 1);
  const auto fits = [&](int kv_blocks) { return bytes_with_windows(rows, kv_blocks, sizes) <= bytes; };
  limits.kv_blocks = context + static_cast<int>(std::ranges::partition_point(more, fits) - more.begin());
  if (limits.window == 0) return;

  const std::size_t wanted = window_blocks_beside(rows, limits.kv_blocks, limits, sizes.max_model_len);
  limits.window_blocks =
      static_cast<int>(std::min(wanted, (bytes - limits.kv_blocks * rows.kv_block) / rows.window_block));
  if (rows.kv_block > 0) return;
  const std::int64_t names = std::min(fillable, kNamesPerWindowBlock * limits.window_blocks);
  limits.kv_blocks = std::max(limits.kv_blocks, static_cast<int>(names));
}

}  // namespace

// Unless its size is given, the cache keeps a quarter of the spare memory, or more if one context needs that.
// A context whose length was left open gets at most half.
std::size_t memory_for_gpu_experts(const EngineOptions& options, const SchedulerLimits& step,
                                   const ModelNeeds& needs) {
  const DeviceMemory& device = needs.device.value();
  const std::size_t ceiling =
      std::min(device.free_bytes, fraction_of(device.total_bytes, options.gpu_memory_utilization));
  const std::size_t spare = ceiling - std::min(device.weight_bytes + device.working_bytes, ceiling);
  Sizes sizes{std::max(options.max_model_len.value_or(needs.max_positions), 1), step};
  sizes.limits.window = needs.window;
  const CacheRowBytes& rows = needs.cache_rows;
  std::size_t states = 2 * wanted_slots(options, step) * rows.state_slot;
  if (states > 0 && options.state_cache_memory_bytes)
    states = *options.state_cache_memory_bytes * needs.ranks;
  const std::size_t context = bytes_with_windows(rows, kv_blocks_for(sizes.max_model_len), sizes);
  const std::size_t kept =
      options.kv_cache_memory_bytes
          ? *options.kv_cache_memory_bytes * needs.ranks + states
          : std::clamp(context + states, spare / 4, options.max_model_len ? spare : spare / 2);
  return spare - std::min(kept, spare);
}

void fit_caches(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                Sizes& sizes) {
  const CacheRowBytes& rows = needs.cache_rows;
  const CacheBudget budget = cache_budget(options, needs, memory_bytes, sizes);
  const std::optional<std::size_t> kv_bytes =
      asked_bytes("--kv-cache-memory-bytes", options.kv_cache_memory_bytes, needs.ranks, budget.max_bytes);
  if (rows.state_slot > 0) {
    const std::size_t left = budget.max_bytes - kv_bytes.value_or(0);
    const std::optional<std::size_t> state_bytes =
        asked_bytes("--state-cache-memory-bytes", options.state_cache_memory_bytes, needs.ranks, left);
    if (state_bytes && *state_bytes < rows.state_slot) {
      fail("--state-cache-memory-bytes {}: one sequence's recurrent state takes {}",
           *options.state_cache_memory_bytes, format_bytes(rows.state_slot / needs.ranks));
    }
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
  const std::size_t taken = rows.kv_cache_bytes(sizes.limits) + rows.state_cache_bytes(sizes.limits);
  sizes.overdrawn_bytes = taken - std::min(budget.safe_bytes, taken);
}

}  // namespace moesaic
