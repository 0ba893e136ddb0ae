#pragma once

#include <string_view>

namespace moesaic {

// A TokenizerMode is a value of --tokenizer-mode, which says how a conversation becomes a prompt.
enum class TokenizerMode {
  Hf,           // a Jinja template
  DeepSeekV32,  // a built-in format (deepseek_templates.h)
  DeepSeekV4,
  Qwen4,  // a Jinja template, with the switches of Qwen4's own encoder
};

constexpr bool has_built_in_template(TokenizerMode mode) {
  return mode == TokenizerMode::DeepSeekV32 || mode == TokenizerMode::DeepSeekV4;
}

// Returns the mode that `auto` stands for. `name` is a config's architecture or its model type.
constexpr TokenizerMode tokenizer_mode_of_family(std::string_view name) {
  if (name == "DeepseekV32ForCausalLM" || name == "deepseek_v32") return TokenizerMode::DeepSeekV32;
  if (name == "DeepseekV4ForCausalLM" || name == "DeepseekV4ForConditionalGeneration" ||
      name == "deepseek_v4")
    return TokenizerMode::DeepSeekV4;
  if (name == "Qwen4MoeForConditionalGeneration" || name == "qwen4_moe") return TokenizerMode::Qwen4;
  return TokenizerMode::Hf;
}

}  // namespace moesaic
