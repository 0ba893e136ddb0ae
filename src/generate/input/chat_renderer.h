#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "core/json_view.h"
#include "core/memory/memory_budget.h"
#include "generate/options.h"
#include "text/chat/conversation.h"
#include "text/chat/prompter.h"

namespace moesaic {

struct Chat;
class TextModel;

struct RenderedChat {
  PromptText prompt;
  // `thinking` is what the template was told about thinking, or false if the reply continues a message.
  std::optional<bool> thinking;
  std::string role;  // of the reply
  std::string echo;  // the last message's text, if that message has the reply's role
};

// Puts conversations through the model's chat template. It may be used from several threads at once.
class ChatRenderer {
 public:
  // The arguments must outlive this object.
  ChatRenderer(const TextModel& model, const GeneratorOptions& options);

  // Throws a RequestError that names the field at fault.
  RenderedChat render(Chat chat) const;

 private:
  chat::Prompter choose_prompter(const std::optional<std::string>& own_template) const;

  const TextModel& model_;
  const GeneratorOptions& options_;
  const JsonView default_arguments_;
  // The blank template keeps the special tokens as they were at start-up, for the templates that requests
  // bring.
  const std::optional<ChatTemplate> blank_template_;
};

// A request's JSON is copied into a conversation, that is copied to be rendered, and the prompt comes back as
// text.
inline constexpr std::size_t kConversationCopies = 3;

// Gives an earlier call its arguments, and charges them to `memory`. A model may have written any text at
// all, and a later turn must not fail over it.
void set_call_arguments(chat::Call& call, std::string text, MemoryLease& memory);

// Copies the keyword arguments in `source` into `arguments`. Throws a JsonError for one that may not be set.
void add_template_arguments(const JsonView& source, Json& arguments);

// Parses --default-chat-template-kwargs. Throws an Error for anything that add_template_arguments() refuses.
JsonView read_default_template_arguments(const GeneratorOptions& options);

}  // namespace moesaic
