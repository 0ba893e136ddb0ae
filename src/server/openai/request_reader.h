#pragma once

#include <optional>
#include <string_view>

#include "core/json_view.h"
#include "generate/request.h"
#include "generate/text_model.h"
#include "server/fields/unread_fields.h"
#include "server/openai/openai_encoder.h"
#include "server/options.h"
#include "server/protocol.h"

namespace moesaic {

// Throws a NotFound RequestError unless the server has a model of this name.
void check_model_name(std::string_view name, const ServerOptions& options);

// Reads the bodies of completions and chats, with vLLM's extra fields. Each method throws an Error that names
// the field at fault, and may be called from several threads at once.
class RequestReader {
 public:
  // The arguments must outlive this object.
  RequestReader(const TextModel& model, const ServerOptions& options) : model_(model), options_(options) {}

  // Parses the body for any route, logs its unknown fields, and checks its `model`.
  JsonView parse(std::string_view route, std::string_view text) const;

  ProtocolRequest read_completion(const JsonView& body, HeaderId header_id = {}) const;
  ProtocolRequest read_chat(const JsonView& body, HeaderId header_id = {}) const;

  // The settings are all fields but `prompt` and `messages`, which the C++ library has in typed form already.
  struct Settings {
    GenerateRequest request;
    ReplyOptions reply;
  };
  Settings read_completion_settings(const JsonView& body, HeaderId header_id = {}) const;
  Settings read_chat_settings(const JsonView& body, HeaderId header_id = {}) const;

 private:
  Settings read_shared_settings(const JsonView& body, std::string_view max_tokens_field) const;
  ReplyOptions read_reply_options(const JsonView& body) const;

  const TextModel& model_;
  const ServerOptions& options_;
  mutable UnknownFieldLog unknown_fields_;
};

}  // namespace moesaic
