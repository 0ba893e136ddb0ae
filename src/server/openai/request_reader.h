#pragma once

#include "generate/generation_request.h"
#include "generate/text_model.h"
#include "server/field.h"
#include "server/http/http.h"
#include "server/openai/chat_prompt.h"
#include "server/options.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

// Reads the requests that generate. May be used from several threads at once.
class RequestReader {
 public:
  // The arguments must outlive this object.
  RequestReader(const TextModel& model, const ServerOptions& options, const ChatRenderer& renderer,
                const ReplyFormat& format)
      : model_(model), options_(options), renderer_(renderer), format_(format) {}

  // Throws a 400 ApiError that names the field at fault. Leaves the grammar to be compiled.
  GenerationRequest read(Endpoint endpoint, const Field& body, const HttpRequest& http) const;

 private:
  void read_completion(const Field& body, GenerationRequest& request) const;
  void read_chat(const Field& body, GenerationRequest& request) const;

  const TextModel& model_;
  const ServerOptions& options_;
  const ChatRenderer& renderer_;
  const ReplyFormat& format_;
};

}  // namespace moesaic
