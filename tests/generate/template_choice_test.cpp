#include "generate/template_choice.h"

#include <gtest/gtest.h>

#include "support/paths.h"

namespace moesaic {
namespace {

TEST(TemplateChoice, FollowsTheArchitectureUnlessTheFlagNamesAMode) {
  using enum TokenizerMode;
  const std::pair<const char*, TokenizerMode> configs[] = {
      {R"({"architectures": ["DeepseekV32ForCausalLM"]})", DeepSeekV32},
      {R"({"architectures": ["DeepseekV4ForCausalLM"]})", DeepSeekV4},
      {R"({"model_type": "deepseek_v4"})", DeepSeekV4},
      {R"({"architectures": ["Qwen4MoeForConditionalGeneration"]})", Qwen4},
      {R"({"architectures": ["Qwen4ExpForConditionalGeneration"]})", Hf},
      {R"({"architectures": ["GlmMoeDsaForCausalLM"], "model_type": "deepseek_v32"})", Hf},
      {"{", Hf}};
  const test::ScratchFolder folder;
  for (const auto& [config, mode] : configs) {
    folder.write("config.json", config);
    EXPECT_EQ(TemplateChoice().mode_for(folder.path(), {}), mode) << config;
    EXPECT_EQ(TemplateChoice{.mode = Hf}.mode_for(folder.path(), {}), Hf) << config;
  }
  folder.write("config.json", R"({"architectures": ["DeepseekV3ForCausalLM"]})");
  EXPECT_EQ(TemplateChoice().mode_for(folder.path(), R"({"architectures": ["DeepseekV32ForCausalLM"]})"),
            DeepSeekV32);
}

}  // namespace
}  // namespace moesaic
