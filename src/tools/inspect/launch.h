#pragma once

#include <filesystem>
#include <functional>

#include "engine/options.h"
#include "generate/template_choice.h"

namespace moesaic {

class Tokenizer;

// A TextUse says what a command reads beside the weights. Each use includes those before it.
enum class TextUse {
  None,
  Tokens,      // the tokenizer
  Generation,  // generation_config.json, and the chat template if there is one
  Chat,        // a chat template, which must exist
};

// A Launch is what a command asks of a model.
struct Launch {
  EngineOptions options;
  TextUse text_use = TextUse::Generation;
  TemplateChoice chat_template;
  // This is set unless the tokenizer is the model's own. It is called on another thread.
  std::function<std::filesystem::path()> find_other_tokenizer;
  // These are the command's own checks, if it has any. They throw an Error.
  std::function<void(const std::filesystem::path& model)> check_model;
  std::function<void(const Tokenizer& tokenizer)> check_tokenizer;
};

}  // namespace moesaic
