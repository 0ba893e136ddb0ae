#include "cli/unused_variables.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>

#include "cli/flag.h"
#include "core/environment.h"

namespace moesaic {
namespace {

constexpr std::array<std::string_view, 10> kForeignPrefixes{
    "ACL_", "ASCEND_RT_", "DYNAMIC_EPLB", "GLOO_",      "HCCL_",
    "OMP_", "PYTORCH_",   "TASK_QUEUE_",  "TP_SOCKET_", "VLLM_"};
constexpr std::array<std::string_view, 8> kHonouredVariables{"GLOO_SOCKET_IFNAME",
                                                             "VLLM_ALLOW_LONG_MAX_MODEL_LEN",
                                                             "VLLM_API_KEY",
                                                             "VLLM_ASCEND_ENABLE_NZ",
                                                             "VLLM_ENGINE_READY_TIMEOUT_S",
                                                             "VLLM_LOG_STATS_INTERVAL",
                                                             "VLLM_NCCL_SO_PATH",
                                                             "VLLM_USE_MODELSCOPE"};

bool has_no_effect(std::string_view variable) {
  if (std::ranges::count(kHonouredVariables, variable) > 0) return false;
  return std::ranges::any_of(kForeignPrefixes,
                             [&](std::string_view prefix) { return variable.starts_with(prefix); });
}

}  // namespace

void report_variables_without_effect() {
  std::vector<std::string> names = environment::names();
  std::erase_if(names, std::not_fn(has_no_effect));
  if (names.empty()) return;
  report_no_effect(fmt::format("Setting {}", fmt::join(names, ", ")),
                   "only vLLM and its libraries read that");
}

}  // namespace moesaic
