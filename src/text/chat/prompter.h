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
  const Json* default_arguments = nullptr;  // This object holds the operator's template variables.
  bool parse_control_tokens = false;  // If true, control tokens that a conversation spells out become tokens.
};

// A Prompter renders conversations so that nothing in them is lost and nothing becomes a control token. It
// may be used from several threads at once.
class Prompter {
 public:
  // Probes the template. `tokenizer` must outlive this object.
  Prompter(ChatTemplate chat_template, const Tokenizer& tokenizer);

  // A conversation that the template renders whole gets the same text as in transformers. Any other is
  // adapted as little as possible. Throws Unrenderable if no adaptation helps.
  PromptText render(Conversation conversation, const PromptOptions& options) const;

 private:
  class Probed;
  std::shared_ptr<const Probed> probed_;
};

// Calls ChatTemplate::load(). It also refuses an `override_source` that could render no conversation, and
// warns of one that the mode does not use.
std::optional<ChatTemplate> load_template(const std::filesystem::path& folder,
                                          const std::optional<std::string>& override_source,
                                          TokenizerMode mode);

}  // namespace moesaic::chat
