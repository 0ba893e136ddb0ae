#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "core/float_type.h"
#include "quant/kv_cache.h"

namespace moesaic {

inline constexpr int kMaxThreads = 1024;

// ParallelOptions describes a launch line's deployment, and this node's part in it. A replica is a
// data-parallel rank: a scheduler, a cache, and a copy of attention that its tensor-parallel ranks share.
struct ParallelOptions {
  int tensor_parallel_size = 1;
  bool literal_ranks = false;  // otherwise a replica on CPUs has one rank for each of its NUMA nodes
  bool expert_parallel = false;
  int data_parallel_size = 1;
  // This node runs `local_replicas` replicas, numbered from `first_replica`.
  int first_replica = 0;
  int local_replicas = 1;
  bool headless = false;  // A headless node opens no HTTP port.
  // The other nodes connect to the head at this address and port.
  std::string address = "127.0.0.1";
  int rpc_port = 29550;
  std::optional<std::string> secret;  // Every node needs it. By default, the head puts one in a file.
  bool encrypt = true;                // applies to the activations that cross between nodes
  int ready_timeout_seconds = 600;    // for a node that has not come, or whose loading makes no progress
  int silence_timeout_seconds = 30;   // A node that is silent for this long counts as lost.

  bool is_head() const { return !headless && first_replica == 0; }
  bool has_other_nodes() const { return headless || local_replicas < data_parallel_size; }
  // Returns whether this node and another both have replicas.
  bool shares_the_model() const { return local_replicas > 0 && local_replicas < data_parallel_size; }
};

// These are the fields of --speculative-config, or else the default of the commands that serve.
struct SpeculationOptions {
  enum class Method {
    Mtp,
    Ngram,
    Adaptive,  // Each step chooses its drafts, from look-ups and from a draft layer if one is loaded.
  };

  // With the token before them, 15 drafts fill the 16 rows of a matrix instruction's tile.
  static constexpr SpeculationOptions adaptive() { return {.method = Method::Adaptive, .tokens = 15}; }
  bool is_adaptive() const { return method == Method::Adaptive; }
  bool wants_draft_layer() const { return method == Method::Mtp || tries_draft_layer; }

  Method method = Method::Mtp;
  int tokens = 1;  // drafted for each step; the adaptive method drafts at most this many
  // The ngram method looks for earlier occurrences of a sequence's suffixes of these lengths.
  int lookup_min = 5;
  int lookup_max = 5;
  bool tries_draft_layer = false;  // plan_startup() sets this for the adaptive method.
};

// This entry of --kv-cache-dtype-skip-layers stands for every layer that has a sliding window.
inline constexpr const char* kSlidingWindowLayers = "sliding_window";

// These settings give some caches another type than that of --kv-cache-dtype.
struct CacheTypeOptions {
  std::set<std::string> skipped_layers;  // These keep the type of --dtype.
  bool sparse_int8 = false;              // applies to sparse attention, if --kv-cache-dtype is auto
  std::optional<CacheType> indexer;      // unset: the type of --dtype
};

// Each field is the command-line flag of the same name. An unset one is chosen at start-up.
struct EngineOptions {
  // "w8a8" quantizes float linear layers while loading; "ascend" insists on a ModelSlim checkpoint.
  std::optional<std::string> quantization;
  std::optional<std::string> hf_overrides;                // a JSON object that is laid over config.json
  std::string generation_config = "auto";                 // or "vllm" for no defaults, or a folder
  std::optional<std::string> override_generation_config;  // a JSON object
  std::optional<std::uint64_t> seed;
  std::optional<FloatType> dtype;  // unset: the checkpoint's own

  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  int max_num_batched_tokens = 2048;
  int long_prefill_token_threshold = 0;  // 0 sets no limit
  bool enable_chunked_prefill = true;
  bool enable_prefix_caching = true;
  std::optional<bool> async_scheduling;
  bool priority_scheduling = false;               // --scheduling-policy priority
  std::optional<SpeculationOptions> speculation;  // unset: no drafts
  int step_stall_timeout_seconds = 60;            // A step may make no progress for this long.

  std::optional<std::int64_t> kv_cache_memory_bytes;
  std::optional<std::int64_t> state_cache_memory_bytes;
  // The engine takes this fraction of a GPU's memory. On a CPU, it is only a ceiling on the fraction of the
  // host's memory.
  double gpu_memory_utilization = 0.9;
  // An automatically sized KV cache leaves room for both of these.
  std::optional<std::size_t> request_memory_bytes;
  std::optional<std::size_t> responses_store_bytes;

  std::string kv_cache_dtype = "auto";
  CacheTypeOptions cache_types;

  ParallelOptions parallel;
  std::string device = "cpu";  // a name from the registry in engine/startup/devices.h
  bool cpu_moe = false;
  std::optional<int> gpu_experts;
  std::optional<std::string> expert_load;  // a file
  std::optional<int> threads;
  std::string isa = "auto";
  bool enforce_eager = false;
  bool fuse_experts = true;
  std::optional<int> weight_nz_mode;  // overrides VLLM_ASCEND_ENABLE_NZ
};

// Returns the defaults of the commands that generate text.
inline EngineOptions options_with_speculation() {
  EngineOptions options;
  options.speculation = SpeculationOptions::adaptive();
  return options;
}

}  // namespace moesaic
