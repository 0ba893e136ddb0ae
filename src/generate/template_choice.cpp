#include "generate/template_choice.h"

#include "checkpoint/config.h"
#include "core/error.h"
#include "core/log_capture.h"

namespace moesaic {

TokenizerMode TemplateChoice::mode_for(const std::filesystem::path& model,
                                       const std::optional<std::string>& hf_overrides) const {
  if (mode) return *mode;
  // The engine reads the config too, and reports its faults and warnings.
  const log::Mute mute;
  try {
    const Config config = Config::of_model(model, hf_overrides);
    for (const std::string& name : config.texts(config.spelling({"architectures", "model_type"}))) {
      if (const TokenizerMode found = tokenizer_mode_of_family(name); found != TokenizerMode::Hf)
        return found;
    }
  } catch (const Error&) {  // A model without a readable config has no architecture.
  }
  return TokenizerMode::Hf;
}

std::string missing_template_advice(TokenizerMode mode) {
  return fmt::format(
      "has no chat template{}; give one with --chat-template",
      mode == TokenizerMode::Qwen4 ? ", and Qwen4's own encoder is Python code, which is never run" : "");
}

}  // namespace moesaic
