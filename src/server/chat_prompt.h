#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/field.h"
#include "server/options.h"
#include "server/served_model.h"

namespace moesaic {

struct ChatTurn {
  std::string role;
  std::string content;
};

struct RenderedChat {
  std::string text;
  std::optional<bool> thinking;  // what the template was told about it
  bool opens_turn = true;        // false if the reply goes on from the last message
  ChatTurn last_turn;
};

// Puts requests' conversations through the model's chat template. May be used from several threads at once.
class ChatRenderer {
 public:
  // The arguments must outlive this object.
  ChatRenderer(const ServedModel& model, const ServerOptions& options);

  // `request` gives `messages`, and optionally `tools`, `chat_template_kwargs` and the other fields that a
  // template sees. Throws a 400 ApiError.
  RenderedChat render(const Field& request) const;

 private:
  std::optional<ChatTemplate> choose_template(const Field& request) const;

  const ServedModel& model_;
  const ServerOptions& options_;
  const Field default_arguments_;
  // This has the tokenizer's special tokens, as they were at start-up, for the templates that requests bring.
  const std::optional<ChatTemplate> blank_template_;
};

// Throws an Error unless --default-chat-template-kwargs is a JSON object, or absent.
Field read_default_template_arguments(const ServerOptions& options);

// For a conversation that needs nothing but its turns. Throws an Error if the template refuses it.
std::string render_chat(const ServedModel& model, std::span<const ChatTurn> turns);

// With `add_special_tokens`, a template that writes its own BOS does not get a second. For `limit`, see
// Tokenizer::encode_up_to().
std::vector<TokenId> encode_chat(const Tokenizer& tokenizer, std::string_view rendered,
                                 bool add_special_tokens, std::size_t limit = SIZE_MAX - 1);

}  // namespace moesaic
