#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/field.h"
#include "server/served_model.h"

namespace moesaic {

struct ChatTurn {
  std::string role;
  std::string content;
};

// These put a conversation through the model's chat template, or throw a 400 ApiError. `request` gives
// `messages`, and optionally `tools`, `chat_template_kwargs` and the other fields that a template sees.
std::string render_chat(const ServedModel& model, const Field& request);
std::string render_chat(const ServedModel& model, std::span<const ChatTurn> turns);

// With `add_special_tokens`, a template that writes its own BOS does not get a second.
std::vector<TokenId> encode_chat(const Tokenizer& tokenizer, std::string_view rendered,
                                 bool add_special_tokens);

}  // namespace moesaic
