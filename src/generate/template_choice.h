#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "text/tokenizer_mode.h"

namespace moesaic {

// A TemplateChoice holds the flags that choose the chat template.
struct TemplateChoice {
  // Returns the mode, or for `auto` that of the model's architecture. `model` is a folder or a config file.
  TokenizerMode mode_for(const std::filesystem::path& model,
                         const std::optional<std::string>& hf_overrides) const;

  std::optional<std::string> source;  // --chat-template
  std::optional<TokenizerMode> mode;  // --tokenizer-mode, unless it is `auto`
};

// Returns the error for a model without a chat template, as the rest of a sentence that names the model.
std::string missing_template_advice(TokenizerMode mode);

}  // namespace moesaic
