#pragma once

#include <string>

#include "core/json_view.h"
#include "generate/input/input_processor.h"
#include "server/options.h"

// These functions return the JSON bodies of /tokenize and /detokenize. They throw an Error that names the
// field at fault.
namespace moesaic {

std::string tokenize_reply(const JsonView& body, const InputProcessor& inputs, const ServerOptions& options);
std::string detokenize_reply(const JsonView& body, const TextModel& model, const ServerOptions& options);

// Counts a chat's prompt for the other protocols' routes, within the same limit.
std::size_t count_chat_tokens(Chat chat, const InputProcessor& inputs, const ServerOptions& options);

}  // namespace moesaic
