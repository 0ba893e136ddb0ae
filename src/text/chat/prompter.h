#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "text/chat/prompt_text.h"
#include "text/chat_template.h"

namespace moesaic::chat {

struct Conversation;

struct PromptOptions {
  ChatOptions chat;
  const Json* default_arguments = nullptr;  // the operator's variables for the template, as an object
  bool parse_control_tokens = false;        // whether those that a conversation spells become tokens
};

// Makes prompts in which all that a conversation says is there, and is text. It may be used from several
// threads at once.
class Prompter {
 public:
  // Probes the template. `tokenizer` must outlive this object.
  Prompter(ChatTemplate chat_template, const Tokenizer& tokenizer);

  // A conversation that the template renders whole gets transformers' text. Any other is adapted as little as
  // will do, or else this throws Unrenderable.
  PromptText render(Conversation conversation, const PromptOptions& options) const;

 private:
  class Probed;
  std::shared_ptr<const Probed> probed_;
};

// This is ChatTemplate::load(), but it also refuses an `override_source` that could render no conversation.
std::optional<ChatTemplate> load_template(const std::filesystem::path& folder,
                                          const std::optional<std::string>& override_source);

}  // namespace moesaic::chat
