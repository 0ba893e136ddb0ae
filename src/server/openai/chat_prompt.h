#pragma once

#include <optional>
#include <string>

#include "generate/text_model.h"
#include "server/field.h"
#include "server/options.h"

namespace moesaic {

struct ChatTurn {
  std::string role;
  std::string content;
};

struct RenderedChat {
  PromptText prompt;
  std::optional<bool> thinking;  // what the template was told about it
  bool opens_turn = true;        // false if the reply goes on from the last message
  ChatTurn last_turn;
};

// Puts requests' conversations through the model's chat template. May be used from several threads at once.
class ChatRenderer {
 public:
  // The arguments must outlive this object.
  ChatRenderer(const TextModel& model, const ServerOptions& options);

  // `request` gives `messages`, and optionally `tools`, `chat_template_kwargs` and the other fields that a
  // template sees. Throws a 400 ApiError.
  RenderedChat render(const Field& request) const;
  // What a template is told about thinking when a request gives it these keyword arguments.
  std::optional<bool> thinking(const Field& arguments) const;

 private:
  chat::Prompter choose_prompter(const Field& request) const;

  const TextModel& model_;
  const ServerOptions& options_;
  const Field default_arguments_;
  // This has the tokenizer's special tokens, as they were at start-up, for the templates that requests bring.
  const std::optional<ChatTemplate> blank_template_;
};

// Throws an Error unless --default-chat-template-kwargs is a JSON object, or absent.
Field read_default_template_arguments(const ServerOptions& options);

}  // namespace moesaic
