#include "flags/tables/unused_flags.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <functional>

#include "core/environment.h"
#include "core/error.h"
#include "core/text.h"
#include "flags/parser/flag.h"

namespace moesaic {
namespace {

constexpr std::array<std::string_view, 18> kForeignPrefixes{
    "ACL_",          "ASCEND_",     "CPU_AFFINITY_CONF",     "DYNAMIC_EPLB",
    "GLOO_",         "HCCL_",       "MC_TRANSFER_",          "MMC_",
    "MOONCAKE_",     "OMP_",        "PROMETHEUS_MULTIPROC_", "PYTORCH_",
    "RANK_TABLE_",   "TASK_QUEUE_", "TORCH_DEVICE_",         "TP_SOCKET_",
    "TRITON_ALLOW_", "VLLM_"};
constexpr std::array<std::string_view, 13> kHonouredVariables{"GLOO_SOCKET_IFNAME",
                                                              "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
                                                              "VLLM_API_KEY",
                                                              "VLLM_ASCEND_ENABLE_NZ",
                                                              "VLLM_CPU_OMP_THREADS_BIND",
                                                              "VLLM_DISABLED_KERNELS",
                                                              "VLLM_ENGINE_READY_TIMEOUT_S",
                                                              "VLLM_LOG_STATS_INTERVAL",
                                                              "VLLM_LOGGING_LEVEL",
                                                              "VLLM_ENABLE_RESPONSES_API_STORE",
                                                              "VLLM_MAX_TOKENIZE_TOKENS",
                                                              "VLLM_NCCL_SO_PATH",
                                                              "VLLM_USE_MODELSCOPE"};

struct RefusedVariable {
  const char* name;
  const char* reason;
};

constexpr RefusedVariable kRefusedVariables[] = {
    {"VLLM_FP8_MOE_REQUANT", "quantized weights are served as they are stored"},
    {"VLLM_HUMMING_INPUT_QUANT_CONFIG", "only the checkpoint and --quantization choose formats"},
    {"VLLM_HUMMING_ONLINE_QUANT_CONFIG", "only the checkpoint and --quantization choose formats"},
    {"VLLM_MODEL_REDIRECT_PATH", "MODEL itself would be served; give its replacement as MODEL"},
    {"VLLM_MOE_ROUTING_SIMULATION_STRATEGY", "the model's own routers choose the experts"},
    {"VLLM_SKIP_MODEL_NAME_VALIDATION", "a request must use a name from --served-model-name"},
};

// An operator who sets one of these below `usual` relies on it to keep large requests out. That is vLLM's
// default, or moesaic's own limit where it is lower.
struct RequestLimit {
  const char* name;
  std::int64_t usual;
};

constexpr RequestLimit kRequestLimits[] = {
    {"VLLM_MAX_BAD_WORDS_TOTAL_TOKENS", 1024},
    {"VLLM_MAX_COMPLETION_PROMPTS", 1024},
    {"VLLM_MAX_NUM_BAD_WORDS", 128},
    {"VLLM_MAX_N_SEQUENCES", 128},
    {"VLLM_MAX_STOP_STRINGS", 4},
    {"VLLM_MAX_STOP_TOKEN_IDS", 128},
};

bool asks_for_something(const char* variable) {
  const std::string text = environment::value({variable}).value_or("0");
  const auto refusals = {"0", "false", "no", "none", "off"};
  return std::ranges::none_of(refusals,
                              [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; });
}

bool has_no_effect(std::string_view variable) {
  if (std::ranges::count(kHonouredVariables, variable) > 0) return false;
  return std::ranges::any_of(kForeignPrefixes,
                             [&](std::string_view prefix) { return variable.starts_with(prefix); });
}

}  // namespace

void refuse_unsupported_variables() {
  std::vector<std::string> faults;
  for (const auto& [name, reason] : kRefusedVariables) {
    if (asks_for_something(name)) faults.push_back(fmt::format("{}: not supported: {}", name, reason));
  }
  for (const auto& [name, usual] : kRequestLimits) {
    if (parse_whole<std::int64_t>(environment::value({name}).value_or("")).value_or(usual) < usual) {
      faults.push_back(
          fmt::format("{}: not supported below {}: the limits on a request are fixed", name, usual));
    }
  }
  if (!faults.empty()) fail("{}", fmt::join(faults, "; "));
}

void report_variables_without_effect() {
  std::vector<std::string> names = environment::names();
  std::erase_if(names, std::not_fn(has_no_effect));
  if (names.empty()) return;
  report_no_effect(fmt::format("Setting {}", fmt::join(names, ", ")),
                   "only vLLM and its libraries read that");
}

}  // namespace moesaic
