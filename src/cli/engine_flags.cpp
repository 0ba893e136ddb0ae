#include "cli/engine_flags.h"

#include <limits>

#include "cli/flag_values.h"
#include "core/error.h"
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

std::string json_object(const std::string& text) {
  Field::parse(text, "the value");
  return text;
}

SpeculationOptions parse_speculation(std::string_view text) {
  const Field config = Field::parse(text, "the value");
  SpeculationOptions speculation;
  const std::string method = config["method"].string().value_or("");
  if (method == "ngram") {
    speculation.method = SpeculationOptions::Method::Ngram;
  } else if (method != "mtp" && !method.ends_with("_mtp")) {
    fail("the method {:?} is not mtp or ngram", method);
  }
  speculation.tokens = config["num_speculative_tokens"].integer(1, kMaxDraftTokens).value_or(1);
  const auto shortest = config["prompt_lookup_min"].integer(1, 1024);
  const auto longest = config["prompt_lookup_max"].integer(shortest.value_or(1), 1024);
  speculation.lookup_min = shortest.value_or(longest.value_or(speculation.lookup_min));
  speculation.lookup_max = longest.value_or(speculation.lookup_min);
  return speculation;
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
          {"--speculative-config", "JSON", "Drafts tokens by the method mtp or ngram, and verifies them",
           [&](Text text) { options.speculation = parse_speculation(text); }},
          {"--enforce-eager", "", "Dispatch ops one at a time", [&](Text) { options.enforce_eager = true; }},
          {"--enable-prefix-caching", "", "Reuse the KV cache of shared prefixes (default)",
           [&](Text) { options.enable_prefix_caching = true; }},
          {"--no-enable-prefix-caching", "", "Do not", [&](Text) { options.enable_prefix_caching = false; }},
          {"--enable-chunked-prefill", "", "Let a prompt span several steps (default)",
           [&](Text) { options.enable_chunked_prefill = true; }},
          {"--no-enable-chunked-prefill", "", "Do not",
           [&](Text) { options.enable_chunked_prefill = false; }},
          {"--long-prefill-token-threshold", "N",
           "Most tokens of one prompt in a step (default: 0, no limit)",
           [&](Text text) { options.long_prefill_token_threshold = parse_integer(text, 0); }},
          {"--scheduling-policy", "NAME", "fcfs or priority (default: fcfs)",
           [&](Text text) {
             if (text != "fcfs" && text != "priority") fail("'{}' is not fcfs or priority", text);
             options.priority_scheduling = text == "priority";
           }},
          {"--gpu-memory-utilization", "X", "Most of the device's memory to use (default: 0.9)",
           [&](Text text) { options.gpu_memory_utilization = parse_number(text, 1e-9, 1); }},
          {"--hf-overrides", "JSON", "Laid over config.json",
           [&](Text text) { options.hf_overrides = json_object(text); }},
          {"--generation-config", "SOURCE", "auto, vllm for no defaults, or a folder (default: auto)",
           [&](Text text) { options.generation_config = text; }},
          {"--override-generation-config", "JSON", "Laid over generation_config.json",
           [&](Text text) { options.override_generation_config = json_object(text); }},
          {"--device", "NAME", "cpu or cuda (default: auto, which is cpu)",
           [&](Text text) {
             if (text != "auto" && text != "cpu" && text != "cuda")
               fail("'{}' is not auto, cpu or cuda", text);
             options.device = text == "cuda" ? Device::Cuda : Device::Cpu;
           }},
          {"--cpu-moe", "", "Keep the experts on the CPU", [&](Text) { options.cpu_moe = true; }},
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
