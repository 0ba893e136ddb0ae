#include "models/registry.h"

#include <algorithm>
#include <array>

#include "checkpoint/dialects/dialect.h"
#include "core/error.h"
#include "models/families.h"

namespace moesaic {
namespace {

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  models::RecordModel* build;
};

constexpr std::array kFamilies{
    Family{"DeepseekV32ForCausalLM", "deepseek_v32", models::deepseek_v32},
    Family{"DeepseekV3ForCausalLM", "deepseek_v3", models::deepseek_v3},
    Family{"DeepseekV4ForCausalLM", "deepseek_v4", models::deepseek_v4},
    Family{"DeepseekV4ForConditionalGeneration", "deepseek_v4", models::deepseek_v4},
    Family{"Glm4MoeForCausalLM", "glm4_moe", models::glm4_moe},
    Family{"Glm4MoeLiteForCausalLM", "glm4_moe_lite", models::glm4_moe_lite},
    Family{"Glm5NextForCausalLM", "glm5_next_text", models::glm5_next},
    Family{"Glm5NextForConditionalGeneration", "glm5_next", models::glm5_next},
    Family{"GlmMoeDsaForCausalLM", "glm_moe_dsa", models::glm_moe_dsa},
    Family{"GptOssForCausalLM", "gpt_oss", models::gpt_oss},
    Family{"GraniteMoeForCausalLM", "granitemoe", models::granite_moe},
    Family{"KimiK25ForConditionalGeneration", "kimi_k25", models::kimi_k25},
    Family{"Kimi_K25ForConditionalGeneration", "kimi_k25", models::kimi_k25},
    Family{"LlamaForCausalLM", "llama", models::llama},
    Family{"MiniMaxM2ForCausalLM", "minimax_m2", models::minimax_m2},
    Family{"MiniMaxM3SparseForCausalLM", "minimax_m3_vl_text", models::minimax_m3},
    Family{"MiniMaxM3SparseForConditionalGeneration", "minimax_m3_vl", models::minimax_m3},
    Family{"MixtralForCausalLM", "mixtral", models::mixtral},
    Family{"PanguUltraMoEForCausalLM", "pangu_ultra_moe", models::pangu_ultra_moe},
    Family{"Qwen2ForCausalLM", "qwen2", models::qwen2},
    Family{"Qwen2MoeForCausalLM", "qwen2_moe", models::qwen2_moe},
    Family{"Qwen3ForCausalLM", "qwen3", models::qwen3},
    Family{"Qwen3MoeForCausalLM", "qwen3_moe", models::qwen3_moe},
    Family{"Qwen3NextForCausalLM", "qwen3_next", models::qwen3_next},
    Family{"Qwen3VLForConditionalGeneration", "qwen3_vl", models::qwen3_vl},
    Family{"Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe", models::qwen3_vl_moe},
    Family{"Qwen3_5ForCausalLM", "qwen3_5_text", models::qwen3_5},
    Family{"Qwen3_5ForConditionalGeneration", "qwen3_5", models::qwen3_5},
    Family{"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", models::qwen3_5_moe},
    Family{"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", models::qwen3_5_moe},
    Family{"Qwen4ExpForCausalLM", "qwen4_exp_text", models::qwen4_exp},
    Family{"Qwen4ExpForConditionalGeneration", "qwen4_exp", models::qwen4_exp},
    Family{"Qwen4MoeForCausalLM", "qwen4_moe_text", models::qwen4_moe},
    Family{"Qwen4MoeForConditionalGeneration", "qwen4_moe", models::qwen4_moe},
};

const Family& find_family(const Config& config) {
  const std::string_view key = config.spelling({"architectures", "model_type"});
  const std::vector<std::string> names = config.texts(key);
  std::string known;
  for (const Family& family : kFamilies) {
    if (std::ranges::count(names, key == "model_type" ? family.model_type : family.architecture) > 0)
      return family;
    known.append(known.empty() ? "" : ", ").append(family.architecture);
  }
  config.reject(key, "this architecture is not supported; these are: " + known);
}

}  // namespace

void check_model_kind(const std::filesystem::path& folder, const Config& config) {
  find_family(config);
  detect_dialect(folder, config);
}

std::vector<Model> open_shards(const std::filesystem::path& folder, const Config& config,
                               const LoadOptions& options, const std::vector<Rank>& ranks) {
  const Family* family = nullptr;
  options.diagnostics.attempt([&] { family = &find_family(config); });
  const Config settings = config.with_diagnostics(options.diagnostics);
  Checkpoint checkpoint(folder, settings, options);
  if (family == nullptr) return {};
  std::vector<Model> shards;
  for (const Rank& rank : ranks) {
    shards.push_back(family->build(settings, WeightScope(checkpoint), rank));
    if (shards.size() == 1) checkpoint.finish();
    if (!checkpoint.is_readable()) return {};
  }
  return shards;
}

Model open_model(const std::filesystem::path& folder, const Config& config, const LoadOptions& options) {
  return std::move(open_shards(folder, config, options, {Rank{}}).front());
}

}  // namespace moesaic
