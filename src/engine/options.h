#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace moesaic {

// Each field is the command-line flag of the same name. An unset one is chosen at start-up.
struct EngineOptions {
  // "w8a8" quantizes float linear layers while loading; "ascend" insists on a ModelSlim checkpoint.
  std::optional<std::string> quantization;
  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  int max_num_batched_tokens = 2048;
  std::optional<std::int64_t> kv_cache_memory_bytes;
  std::uint64_t seed = 0;
  std::optional<int> threads;
  std::string isa = "auto";
  bool fuse_experts = true;
  std::optional<int> weight_nz_mode;  // overrides VLLM_ASCEND_ENABLE_NZ
};

}  // namespace moesaic
