#include "server/anthropic/messages_reader.h"

#include <utility>

#include "server/anthropic/message_blocks.h"
#include "server/anthropic/message_encoder.h"
#include "server/fields/sampling_fields.h"
#include "server/fields/structured_fields.h"

namespace moesaic {
namespace {

void read_messages_lengths(const JsonView& body, GenerateParams& params) {
  params.max_tokens = body["max_tokens"].required().integer(0);
  params.clips_max_tokens = true;
  params.echo = params.max_tokens == 0;  // A request for no tokens only fills the prefix cache.
  const JsonView thinking = body["thinking"];
  if (!thinking["type"].is_one_of(R"(["enabled"])")) return;
  const JsonView budget = thinking["budget_tokens"].required();
  if (budget.integer(0) >= params.max_tokens) budget.reject("must be less than `max_tokens`");
  params.thinking_token_budget = budget.integer(0);
  params.requires_thinking_budget = false;  // Agents send a budget whether or not the model reasons.
}

bool wants_eager_calls(const JsonView& tools) {
  for (std::size_t i = 0; i < tools.size(); ++i) {
    if (tools.at(i)["eager_input_streaming"].boolean().value_or(false)) return true;
  }
  return false;
}

}  // namespace

ProtocolRequest read_messages_request(const JsonView& body, HeaderId header_id, const TextModel& model,
                                      const ServerOptions& options) {
  Chat chat = read_anthropic_chat(body);
  GenerateRequest request{.id = read_request_id("msg_", body, header_id)};
  GenerateParams& params = request.params;
  params = read_sampling_fields(body, model.info(), "stop_sequences");
  read_messages_lengths(body, params);

  const JsonView format = body["output_format"] ? body["output_format"] : body["output_config"]["format"];
  read_structured_fields(body, format, chat.tools.choice == ToolChoice::Named, params);

  const bool stream = body["stream"].boolean().value_or(false);
  // Anthropic's clients complete broken JSON by themselves, and would then run a call that broke off. So a
  // call is held until it is whole, unless the client asks otherwise.
  chat.tools.streams_calls = stream && wants_eager_calls(body["tools"]);
  const MessageOptions reply{.model_name = options.served_names.front(),
                             .stream = stream,
                             .streams_calls = chat.tools.streams_calls,
                             .max_tokens = *params.max_tokens,
                             .max_model_len = model.info().max_model_len};
  request.input = std::move(chat);
  request.reply_cost = {.is_streamed = stream, .token_bytes = kTokenTextBytes};
  return {std::move(request), [reply](std::shared_ptr<const PreparedRequest> prepared) {
            return std::make_unique<MessageEncoder>(std::move(prepared), reply);
          }};
}

}  // namespace moesaic
