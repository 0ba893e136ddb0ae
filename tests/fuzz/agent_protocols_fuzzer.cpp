#include <nlohmann/json.hpp>

#include "core/utf8.h"
#include "fuzz/fuzzing.h"
#include "fuzz/tiny_server.h"
#include "server/anthropic/messages_reader.h"
#include "server/responses/item_list.h"
#include "server/responses/responses_reader.h"
#include "text/grammar/grammar_source.h"

namespace moesaic {
namespace {

void require_json_events(std::string_view stream) {
  while (!stream.empty()) {
    const std::string_view event = stream.substr(0, stream.find("\n\n"));
    const std::size_t data = event.find("\ndata: ");
    require(event.starts_with("event: ") && data != event.npos && event.size() < stream.size());
    require(event.find('\n', data + 1) == event.npos && Json::accept(event.substr(data + 7)));
    stream.remove_prefix(event.size() + 2);
  }
}

// Has the model write `text`, and checks that the encoder makes JSON of it.
void encode_reply(const PreparedRequest& request, std::string_view text, ReplyEncoder& encoder) {
  const TinyServer& server = TinyServer::get();
  if (request.grammar_spec) tolerate([&] { grammar_source(*request.grammar_spec); });
  RequestUpdate update{.finish = text.size() % 2 == 0 ? FinishReason::Stop : FinishReason::Length};
  for (const TokenId token : server.model.tokenizer().encode(utf8::repaired(text), false))
    update.tokens.push_back({.token = token});
  ChoiceDecoder decoder(server.model.tokenizer(), request.prompts.front().tokens, request.text,
                        request.parsers(0, server.inputs.reply_format(), nullptr));
  TextBlocks reply;
  if (request.reply_cost.is_streamed) encoder.open(reply);
  for (const ChoiceOutput& output : decoder.decode(std::move(update))) encoder.add(0, output, reply);
  TextBlocks ending = encoder.finish();
  reply.splice(ending);
  request.reply_cost.is_streamed ? require_json_events(reply.take_joined())
                                 : require(Json::accept(reply.take_joined()));
}

// Whatever has been stored must be readable again.
void fuzz_response(const JsonView& body, std::string_view text) {
  const TinyServer& server = TinyServer::get();
  ResponsesRequest read =
      read_responses_request(body, [](std::string_view) { return nullptr; }, server.model, server.options);
  const auto request = server.inputs.prepare(std::move(read.request));
  ResponseEncoder encoder(request, read.options, server.model.tokenizer());
  encode_reply(*request, text, encoder);
  if (!read.options->store) return;

  const auto stored = std::make_shared<StoredResponse>();
  stored->input = read.input;
  stored->output = std::make_shared<const std::string>(R"({"items":)" + encoder.output() + '}');
  const JsonView next = JsonView::parse(R"({"previous_response_id": "a", "limit": 100})", "the next request");
  try {
    require(Json::accept(list_input_items(request->id, *stored, next)));
    read_responses_chat(next, [&](std::string_view) { return std::shared_ptr(stored); });
  } catch (const Error&) {
    require(false);
  }
}

}  // namespace

// The sections are the body of a Messages or a Responses request, and the text that the model replies with.
void fuzz(std::string_view input) {
  const JsonView body = JsonView::parse(take_section(input), "the request body");
  if (!body["messages"]) return fuzz_response(body, input);
  const TinyServer& server = TinyServer::get();
  ProtocolRequest read = read_messages_request(body, {}, server.model, server.options);
  const auto request = server.inputs.prepare(std::move(read.request));
  encode_reply(*request, input, *read.make_encoder(request));
}

}  // namespace moesaic
