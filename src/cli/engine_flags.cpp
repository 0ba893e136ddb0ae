#include "cli/engine_flags.h"

#include <limits>

#include "cli/flag_values.h"
#include "core/log.h"
#include "server/field.h"

namespace moesaic {
namespace {

int parse_count(std::string_view text) {
  return static_cast<int>(parse_size(text, std::numeric_limits<int>::max()));
}

void apply_additional_config(std::string_view text, EngineOptions& options) {
  const Field config = Field::parse(text, "the value");
  options.weight_nz_mode = config["weight_nz_mode"].integer(0, 2);
  for (const std::string& key : config.keys()) {
    if (key != "weight_nz_mode") log::warning("--additional-config: {:?} has no effect", key);
  }
}

}  // namespace

FlagGroup engine_flags(EngineOptions& options) {
  using Text = const std::string&;
  return {
      "Engine",
      {
          {"-q,--quantization", "NAME",
           "w8a8, w4a8 or mxfp8 quantizes a float checkpoint while loading; ascend, compressed-tensors or "
           "fp8 "
           "insists on that dialect (default: as stored)",
           [&](Text text) { options.quantization = text; }},
          {"--max-model-len", "SIZE", "Most tokens in a prompt plus its reply (default: auto)",
           [&](Text text) {
             if (text != "auto" && text != "-1") options.max_model_len = parse_count(text);
           }},
          {"--max-num-seqs", "N",
           "Most sequences that run at once; the rest wait (default: chosen at start-up)",
           [&](Text text) { options.max_num_seqs = parse_integer(text, 1); }},
          {"--max-num-batched-tokens", "SIZE",
           fmt::format("Most tokens in one step; longer prompts take several (default: {})",
                       options.max_num_batched_tokens),
           [&](Text text) { options.max_num_batched_tokens = parse_count(text); }},
          {"--kv-cache-memory-bytes", "SIZE",
           "Size of the KV cache, such as 4G (default: chosen at start-up)",
           [&](Text text) { options.kv_cache_memory_bytes = parse_size(text); }},
          {"--seed", "N", fmt::format("Random state for requests without a seed (default: {})", options.seed),
           [&](Text text) { options.seed = parse_seed(text); }},
          {"--threads", "N", "Compute threads (default: chosen from the cores this process may use)",
           [&](Text text) { options.threads = parse_integer(text, 1, kMaxThreads); }},
          {"--isa", "NAME", fmt::format("Instruction set of the kernels (default: {})", options.isa),
           [&](Text text) { options.isa = text; }},
          {"--no-fuse-experts", "", "Run the experts' matmul, SwiGLU and quantization as separate ops",
           [&](Text) { options.fuse_experts = false; }},
          {"--additional-config", "JSON",
           R"({"weight_nz_mode": 0} leaves weights untiled, like VLLM_ASCEND_ENABLE_NZ=0; other keys have no effect)",
           [&](Text text) { apply_additional_config(text, options); }},
      }};
}

}  // namespace moesaic
