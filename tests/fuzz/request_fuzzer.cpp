#include "fuzz/fuzzing.h"
#include "fuzz/tiny_server.h"
#include "text/grammar/grammar_source.h"

namespace moesaic {

// The input is the body of a request, which is processed as far as the engine's request and the text that
// XGrammar would get.
void fuzz(std::string_view input) {
  const TinyServer& reader = TinyServer::get();
  const JsonView body = JsonView::parse(input, "the request body");
  ProtocolRequest read =
      body["messages"] ? reader.requests.read_chat(body) : reader.requests.read_completion(body);
  const auto request = reader.inputs.prepare(std::move(read.request));
  const Request last =
      request->engine_request(request->choice_count() - 1, reader.inputs.reply_format(), nullptr);
  for (const TokenId token : last.prompt) require(token >= 0 && token < reader.model.info().vocabulary_size);
  if (request->grammar_spec) grammar_source(*request->grammar_spec);
}

}  // namespace moesaic
