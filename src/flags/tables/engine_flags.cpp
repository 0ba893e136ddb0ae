#include "flags/tables/engine_flags.h"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>

#include "core/error.h"
#include "core/json_view.h"
#include "engine/startup/devices.h"
#include "flags/parser/dotted_keys.h"
#include "flags/parser/flag_values.h"

namespace moesaic {
namespace {

int parse_count(std::string_view text) {
  return static_cast<int>(parse_size(text, std::numeric_limits<int>::max()));
}

double parse_fraction(std::string_view text) {
  const double fraction = parse_number(text, 0, 1);
  if (fraction == 0) fail("expected more than 0");
  return fraction;
}

// Returns the names of the devices, such as "cpu|cuda".
std::string device_choices() {
  std::string choices;
  for (const Device* device : devices())
    choices += fmt::format("{}{}", choices.empty() ? "" : "|", device->name);
  return choices;
}

std::string parse_device(std::string_view text) {
  parse_choice(text, fmt::format("auto|{}|npu", device_choices()));
  if (text == "npu") report_no_effect("--device npu", "the model runs on the CPU");
  return std::string(text == "auto" || text == "npu" ? devices().front()->name : text);
}

std::optional<FloatType> parse_dtype(std::string_view text) {
  parse_choice(text, "auto|bfloat16|float16|half|float32|float");
  if (text == "auto") return std::nullopt;
  if (text == "bfloat16") return FloatType::Bf16;
  return text == "float16" || text == "half" ? FloatType::F16 : FloatType::F32;
}

void override_config(const char* key, FlagText json, EngineOptions& options) {
  options.hf_overrides = merge_dotted_keys({{key, json}}, options.hf_overrides.value_or("{}"));
}

void apply_additional_config(std::string_view text, EngineOptions& options) {
  constexpr std::string_view kLayout = "weight_nz_mode";
  constexpr std::string_view kFusions = "ascend_fusion_config";
  constexpr std::string_view kExpertFusion = "fusion_ops_gmmswigluquant";
  constexpr std::string_view kInt8Keys = "enable_sparse_sfa_c8";
  constexpr std::string_view kInt8IndexKeys = "enable_sparse_li_c8";
  constexpr std::string_view kBothInt8 = "enable_sparse_c8";
  constexpr std::array kHonoured{kLayout, kFusions, kExpertFusion, kInt8Keys, kInt8IndexKeys, kBothInt8};

  const JsonView config = JsonView::parse(text, "the value");
  if (const JsonView training = config["rl_config"]["enabled"]; training.boolean().value_or(false)) {
    training.reject("is not supported: a trainer cannot update the weights");
  }
  options.weight_nz_mode = config[kLayout].integer(0, 2);
  for (const JsonView& fusion : {config[kExpertFusion], config[kFusions][kExpertFusion]}) {
    options.fuse_experts &= fusion.boolean().value_or(true);
  }

  const auto report = [](std::string_view key, const char* reason = "it tunes vllm-ascend, or is unknown") {
    report_no_effect(fmt::format("--additional-config key {}", key), reason);
  };
  const bool both_int8 = config[kBothInt8].boolean().value_or(false);
  options.cache_types.sparse_int8 = config[kInt8Keys].boolean().value_or(both_int8);
  if (config[kInt8IndexKeys].boolean().value_or(both_int8)) {
    if (options.cache_types.indexer) report(kInt8IndexKeys, "--attention-config gives the type");
    options.cache_types.indexer = options.cache_types.indexer.value_or(CacheType::Int8);
  }

  for (const std::string& key : config.keys()) {
    if (std::ranges::count(kHonoured, key) == 0) report(key);
  }
  for (const std::string& key : config[kFusions].keys()) {
    if (key != kExpertFusion) report(fmt::format("{}.{}", kFusions, key));
  }
}

std::vector<Flag> model_flags(EngineOptions& options) {
  return {
      {"-q,--quantization", "NAME",
       "w8a8, w4a8 or mxfp8 quantizes a float checkpoint while loading; ascend, compressed-tensors, fp8, "
       "modelopt or modelopt_mxfp8 requires that dialect (default: as stored)",
       [&](FlagText text) { options.quantization = parse_optional(text); }},
      {"--hf-overrides", "JSON", "Values that override those in config.json",
       [&](FlagText text) { options.hf_overrides = parse_json_object(text); }, Flag::Form::JsonText},
      {"--rope-scaling", "JSON", "The same as --hf-overrides with the key rope_scaling",
       [&](FlagText text) { override_config("rope_scaling", parse_json_object(text), options); },
       Flag::Form::JsonText},
      {"--rope-theta", "X", "The same as --hf-overrides with the key rope_theta",
       [&](FlagText text) {
         const double theta = parse_number(text, 1, std::numeric_limits<float>::max());
         override_config("rope_theta", fmt::format("{}", theta), options);
       }},
      {"--generation-config", "SOURCE",
       "Where sampling defaults come from: auto for the checkpoint, vllm for none, or a folder (default: "
       "auto)",
       [&](FlagText text) { options.generation_config = text; }},
      {"--override-generation-config", "JSON", "Values that override the sampling defaults",
       [&](FlagText text) { options.override_generation_config = parse_json_object(text); },
       Flag::Form::JsonText},
      {"--seed", "N", "Random state for requests without a seed (default: from the system's entropy)",
       [&](FlagText text) { options.seed = parse_seed(text); }},
      {"--dtype", "TYPE",
       "bfloat16, float16 or float32: the type of the KV cache and of the experts' outputs; float32 also "
       "keeps "
       "matmuls from rounding their inputs to bfloat16 (default: auto, which is float16 for a float16 "
       "checkpoint "
       "and otherwise bfloat16)",
       [&](FlagText text) { options.dtype = parse_dtype(text); }},
  };
}

std::vector<Flag> scheduling_flags(EngineOptions& options) {
  return {
      {"--max-model-len", "SIZE",
       "Maximum number of tokens in a prompt plus its reply (default: auto, or -1)",
       [&](FlagText text) {
         if (text != "auto" && text != "-1") options.max_model_len = parse_count(text);
       }},
      {"--max-num-seqs", "N",
       "Maximum number of sequences that run at once; the rest wait (default: chosen at start-up)",
       [&](FlagText text) { options.max_num_seqs = parse_integer(text, 1); }},
      {"--max-num-batched-tokens", "SIZE",
       fmt::format("Maximum number of tokens in one step (default: {})", options.max_num_batched_tokens),
       [&](FlagText text) { options.max_num_batched_tokens = parse_count(text); }},
      toggle("--enable-chunked-prefill", "Let a prompt span several steps (default: on)",
             options.enable_chunked_prefill),
      {"--long-prefill-token-threshold", "N",
       "Maximum number of tokens of one prompt in a step (default: 0, no limit)",
       [&](FlagText text) { options.long_prefill_token_threshold = parse_integer(text, 0); }},
      {"--scheduling-policy", "fcfs|priority", "The order in which requests run (default: fcfs)",
       [&](FlagText text) { options.priority_scheduling = parse_choice(text, "fcfs|priority") == 1; }},
      {"--async-scheduling", "", "Launch a step while a GPU still computes the one before (default: on)",
       [&](FlagText text) { options.async_scheduling = text == "true"; }, Flag::Form::Toggle},
      toggle("--enable-prefix-caching", "Reuse the KV cache of a prefix that was seen before (default: on)",
             options.enable_prefix_caching),
      {"--step-stall-timeout", "SECONDS",
       fmt::format("After which a step that makes no progress fails (default: {})",
                   options.step_stall_timeout_seconds),
       [&](FlagText text) { options.step_stall_timeout_seconds = parse_integer(text, 1); }},
      {"--kv-cache-memory-bytes", "SIZE", "Size of the KV cache, such as 4G (default: chosen at start-up)",
       [&](FlagText text) {
         if (parse_optional(text)) options.kv_cache_memory_bytes = parse_size(text);
       }},
      {"--state-cache-memory-bytes", "SIZE",
       "Size of a hybrid model's recurrent states and their snapshots (default: chosen at start-up)",
       [&](FlagText text) {
         if (parse_optional(text)) options.state_cache_memory_bytes = parse_size(text);
       }},
  };
}

// The default suits a GPU. On a CPU it would refuse a model that fills the host's memory, but fits.
FlagGroup utilization_flag(EngineOptions& options) {
  const auto given = std::make_shared<std::optional<double>>();
  return {
      .flags = {{"--device-memory-utilization,--gpu-memory-utilization", "X",
                 fmt::format("The share of a GPU's memory to take (default: {}); on a CPU, only a ceiling "
                             "(default: 1)",
                             options.gpu_memory_utilization),
                 [given](FlagText text) {
                   if (parse_optional(text)) *given = parse_fraction(text);
                 }}},
      .finish = [given, &options] {
        options.gpu_memory_utilization =
            given->value_or(device_of(options).is_host ? 1 : options.gpu_memory_utilization);
      }};
}

std::vector<Flag> device_flags(EngineOptions& options) {
  return {
      {"--device", device_choices(), "Where the model runs (default: auto, which is cpu)",
       [&](FlagText text) { options.device = parse_device(text); }},
      toggle("--cpu-moe", "With cuda: run the experts on the CPU, except for the busiest", options.cpu_moe),
      {"--gpu-experts", "N",
       "With --cpu-moe: how many of each layer's experts the GPU runs (default: as many as fit)",
       [&](FlagText text) { options.gpu_experts = parse_integer(text, 0, INT_MAX); }},
      {"--expert-load", "FILE",
       "With --cpu-moe: a saved reply of /v1/expert_load, whose busiest experts the GPU starts with",
       [&](FlagText text) { options.expert_load = text; }},
      {"--threads", "N", "Compute threads (default: chosen from the cores this process may use)",
       [&](FlagText text) { options.threads = parse_integer(text, 1, kMaxThreads); }},
      {"--isa", "NAME", fmt::format("Instruction set of the CPU kernels (default: {})", options.isa),
       [&](FlagText text) { options.isa = text; }},
      toggle("--enforce-eager", "Dispatch the ops one at a time", options.enforce_eager),
      toggle("--fuse-experts", "Run the experts' matmul, SwiGLU and quantization as one op (default: on)",
             options.fuse_experts),
      {"--additional-config", "JSON",
       "vllm-ascend's settings, of which these act: weight_nz_mode, enable_sparse_sfa_c8, "
       "enable_sparse_li_c8, enable_sparse_c8 and ascend_fusion_config.fusion_ops_gmmswigluquant",
       [&](FlagText text) { apply_additional_config(text, options); }, Flag::Form::JsonText},
  };
}

}  // namespace

FlagGroup engine_flags(EngineOptions& options) {
  const FlagGroup utilization = utilization_flag(options);
  const FlagGroup speculation = speculation_flags(options.speculation);
  FlagGroup group{.title = "Engine", .finish = [utilization, speculation, &options] {
                    utilization.finish();
                    speculation.finish();
                    // A GPU and its host divide whole experts between them. That changes no bit.
                    options.parallel.expert_parallel |= offloads_experts(options);
                  }};
  for (const auto& part :
       {model_flags(options), scheduling_flags(options), cache_type_flags(options), utilization.flags,
        speculation.flags, device_flags(options), sharding_flags(options.parallel)}) {
    std::ranges::copy(part, std::back_inserter(group.flags));
  }
  return group;
}

}  // namespace moesaic
