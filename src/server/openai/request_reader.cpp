#include "server/openai/request_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "generate/limits.h"
#include "server/fields/sampling_fields.h"
#include "server/fields/structured_fields.h"
#include "server/openai/chat_encoder.h"
#include "server/openai/chat_fields.h"
#include "server/openai/completion_encoder.h"

namespace moesaic {
namespace {

std::optional<int> read_completion_logprobs(const JsonView& body, int max_logprobs) {
  // Clients send the chat form here too, and vLLM takes it for 0 or 1.
  if (body["logprobs"].is_boolean()) return std::min(int{*body["logprobs"].boolean()}, max_logprobs);
  return read_integer(body, param_ranges::logprobs("logprobs", max_logprobs));
}

std::optional<int> read_chat_logprobs(const JsonView& body, int max_logprobs) {
  const int alternatives =
      read_integer(body, param_ranges::logprobs("top_logprobs", max_logprobs)).value_or(0);
  if (body["logprobs"].boolean().value_or(false)) return alternatives;
  if (alternatives > 0) body["top_logprobs"].reject("needs `logprobs` to be true");
  return std::nullopt;
}

Prompt read_prompt(const JsonView& field, int vocabulary_size, MemoryLease& memory) {
  if (field.is_string()) return {field.required_string(), field.path()};
  if (!field.is_array()) field.reject("must be a string or an array of token ids");
  memory.add(sizeof(TokenId) * field.size());
  return {field.token_ids(vocabulary_size), field.path()};
}

std::vector<Prompt> read_prompts(const JsonView& field, int vocabulary_size, MemoryLease& memory) {
  const bool is_list = field.required().is_array() && (field.at(0).is_string() || field.at(0).is_array());
  std::vector<Prompt> prompts(is_list ? elements_to_read(field, limits::kChoices) : 1);
  for (std::size_t i = 0; i < prompts.size(); ++i)
    prompts[i] = read_prompt(is_list ? field.at(i) : field, vocabulary_size, memory);
  return prompts;
}

template <typename Encoder>
ProtocolRequest encoded_by(RequestReader::Settings settings, const Tokenizer& tokenizer) {
  settings.request.reply_cost = Encoder::cost(settings.reply);
  return {std::move(settings.request),
          [options = std::move(settings.reply), &tokenizer](std::shared_ptr<const PreparedRequest> request) {
            return std::make_unique<Encoder>(std::move(request), options, tokenizer);
          }};
}

}  // namespace

void check_model_name(std::string_view name, const ServerOptions& options) {
  if (std::ranges::count(options.served_names, name) > 0) return;
  throw RequestError(RequestError::Kind::NotFound,
                     fmt::format("The model `{:.200}` does not exist. This server has `{}`.", name,
                                 fmt::join(options.served_names, "`, `")),
                     "model");
}

JsonView RequestReader::parse(std::string_view route, std::string_view text) const {
  JsonView body = JsonView::parse(text, "the request body");
  unknown_fields_.report(route, body);
  const std::string name = body["model"].string().value_or("");
  if (!name.empty()) check_model_name(name, options_);
  return body;
}

ProtocolRequest RequestReader::read_completion(const JsonView& body, HeaderId header_id) const {
  Settings settings = read_completion_settings(body, header_id);
  GenerateRequest& request = settings.request;
  request.input = read_prompts(body["prompt"], model_.info().vocabulary_size, request.memory);
  return encoded_by<CompletionEncoder>(std::move(settings), model_.tokenizer());
}

ProtocolRequest RequestReader::read_chat(const JsonView& body, HeaderId header_id) const {
  Settings settings = read_chat_settings(body, header_id);
  read_messages(body, std::get<Chat>(settings.request.input));
  return encoded_by<ChatEncoder>(std::move(settings), model_.tokenizer());
}

RequestReader::Settings RequestReader::read_completion_settings(const JsonView& body,
                                                                HeaderId header_id) const {
  Settings settings = read_shared_settings(body, "max_tokens");
  auto& [request, reply] = settings;
  request.id = read_request_id("cmpl-", body, header_id);
  request.params.logprobs = reply.logprobs = read_completion_logprobs(body, options_.generator.max_logprobs);
  read_structured_fields(body, body["response_format"], false, request.params);
  return settings;
}

RequestReader::Settings RequestReader::read_chat_settings(const JsonView& body, HeaderId header_id) const {
  Settings settings =
      read_shared_settings(body, body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens");
  auto& [request, reply] = settings;
  request.id = read_request_id("chatcmpl-", body, header_id);
  request.params.logprobs = reply.logprobs = read_chat_logprobs(body, options_.generator.max_logprobs);
  reply.reasoning_tokens = options_.generator.reasoning_parser || model_.tokenizer().is_harmony();

  Chat chat = read_template_fields(body);
  chat.tools = read_tool_fields(body);
  chat.tools.streams_calls = reply.stream;
  chat.keeps_prompt_text = reply.prompt_text = body["return_prompt_text"].boolean().value_or(false);
  read_structured_fields(body, body["response_format"], chat.tools.choice == ToolChoice::Named,
                         request.params);
  request.input = std::move(chat);
  return settings;
}

RequestReader::Settings RequestReader::read_shared_settings(const JsonView& body,
                                                            std::string_view max_tokens_field) const {
  reject_unsupported_fields(body);
  Settings settings;
  GenerateParams& params = settings.request.params;
  params = read_sampling_fields(body, model_.info());
  params.n = read_integer(body, param_ranges::kSamples).value_or(1);
  params.echo = body["echo"].boolean().value_or(false);
  params.max_tokens = read_integer(body, param_ranges::max_tokens(params.echo, max_tokens_field));
  params.max_tokens_field = max_tokens_field;
  settings.reply = read_reply_options(body);
  params.prompt_logprobs = settings.reply.prompt_logprobs;
  return settings;
}

ReplyOptions RequestReader::read_reply_options(const JsonView& body) const {
  const JsonView stream_options = body["stream_options"];
  const bool forces_usage = options_.enable_force_include_usage;
  ReplyOptions reply{
      .model_name = options_.served_names.front(),
      .prompt_logprobs =
          read_integer(body, param_ranges::logprobs("prompt_logprobs", options_.generator.max_logprobs)),
      .echo = body["echo"].boolean().value_or(false),
      .token_ids = body["return_token_ids"].boolean().value_or(false),
      .tokens_as_ids =
          body["return_tokens_as_token_ids"].boolean().value_or(options_.return_tokens_as_token_ids),
      .cached_tokens = options_.enable_prompt_tokens_details,
      .stream = body["stream"].boolean().value_or(false),
      .stream_interval = static_cast<std::size_t>(body["stream_interval"].integer(1).value_or(1)),
      .final_usage = stream_options["include_usage"].boolean().value_or(false) || forces_usage,
      .reasoning = body["include_reasoning"].boolean().value_or(true)};
  reply.continuous_usage =
      (stream_options["continuous_usage_stats"].boolean().value_or(false) && reply.final_usage) ||
      forces_usage;

  if (!stream_options.keys().empty() && !reply.stream) stream_options.reject("needs `stream` to be true");
  if (reply.stream && reply.prompt_logprobs > 0) body["prompt_logprobs"].reject("cannot be streamed");
  return reply;
}

}  // namespace moesaic
