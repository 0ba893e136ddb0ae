#pragma once

#include <ctime>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/json.h"
#include "text/jinja/limits.h"
#include "text/tokenizer_mode.h"

namespace moesaic {

struct ChatOptions {
  bool add_generation_prompt = true;
  // If true, the last message stays open, so that the model continues it.
  bool continue_final_message = false;
  // If set, the template's `strftime_now` sees this local time in place of the clock's.
  std::optional<std::tm> now;
  // If true, the template sees a `content` that is null. transformers drops every null field of a message.
  bool keep_null_content = false;
  jinja::Limits limits;
};

// A ChatTemplate is a Jinja chat template, rendered as transformers renders it.
class ChatTemplate {
 public:
  // Reads the first of chat_template.jinja, chat_template.json and tokenizer_config.json that has a template,
  // and returns nullopt if none has. `override_source` replaces the checkpoint's own template. A mode with a
  // built-in template uses neither.
  static std::optional<ChatTemplate> load(const std::filesystem::path& folder,
                                          const std::optional<std::string>& override_source = {},
                                          TokenizerMode mode = TokenizerMode::Hf);

  TokenizerMode mode() const;

  // Returns another template with the same mode and special tokens. It reads no file.
  ChatTemplate with_source(const std::string& source) const;

  // Returns whether the template's source has `text` in it.
  bool mentions(std::string_view text) const;

  // `variables` is an object: `messages`, and optionally `tools` and the template's own keyword arguments.
  // The tokenizer's special tokens are added. Throws an Error if the template rejects the conversation or
  // exceeds a limit on its work. It may be called from several threads at once.
  std::string render(Json variables, const ChatOptions& options) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace moesaic
