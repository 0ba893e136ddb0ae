#include "server/openai/request_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "generate/limits.h"
#include "generate/random_id.h"
#include "server/openai/prompt_reader.h"
#include "server/openai/sampling_fields.h"
#include "server/openai/structured_fields.h"
#include "server/openai/tool_fields.h"
#include "server/openai/unread_fields.h"

namespace moesaic {
namespace {

std::string read_id(Endpoint endpoint, const Field& body, std::optional<std::string_view> header_id) {
  const std::string tail = header_id ? std::string(*header_id) : body["request_id"].string().value_or("");
  if (tail.size() > limits::kRequestIdBytes) {
    body["request_id"].reject(fmt::format("or X-Request-Id is over {} bytes", limits::kRequestIdBytes));
  }
  return (endpoint == Endpoint::Chat ? "chatcmpl-" : "cmpl-") + (tail.empty() ? random_id() : tail);
}

std::optional<int> read_logprob_count(Endpoint endpoint, const Field& body, int max) {
  const Field logprobs = body["logprobs"];
  if (endpoint == Endpoint::Completions) {
    // Clients send the chat form here too, and vLLM takes it for 0 or 1.
    return logprobs.is_boolean() ? std::min(int{*logprobs.boolean()}, max) : logprobs.integer(0, max);
  }
  const int alternatives = body["top_logprobs"].integer(0, max).value_or(0);
  if (logprobs.boolean().value_or(false)) return alternatives;
  if (alternatives > 0) body["top_logprobs"].reject("needs `logprobs` to be true");
  return std::nullopt;
}

ReplyOptions read_reply_options(Endpoint endpoint, const Field& body, const ServerOptions& options) {
  const Field stream_options = body["stream_options"];
  const int max_logprobs = std::min(options.max_logprobs, kMaxTopLogprobs);
  ReplyOptions reply{
      .logprobs = read_logprob_count(endpoint, body, max_logprobs),
      .prompt_logprobs = body["prompt_logprobs"].integer(0, max_logprobs),
      .echo = body["echo"].boolean().value_or(false),
      .token_ids = body["return_token_ids"].boolean().value_or(false),
      .tokens_as_ids =
          body["return_tokens_as_token_ids"].boolean().value_or(options.return_tokens_as_token_ids),
      .cached_tokens = options.enable_prompt_tokens_details,
      .stream = body["stream"].boolean().value_or(false),
      .stream_interval = static_cast<std::size_t>(body["stream_interval"].integer(1).value_or(1)),
      .prompt_text = endpoint == Endpoint::Chat && body["return_prompt_text"].boolean().value_or(false),
      .final_usage =
          stream_options["include_usage"].boolean().value_or(false) || options.enable_force_include_usage,
      .reasoning = body["include_reasoning"].boolean().value_or(true)};
  reply.continuous_usage =
      (stream_options["continuous_usage_stats"].boolean().value_or(false) && reply.final_usage) ||
      options.enable_force_include_usage;

  if (!stream_options.keys().empty() && !reply.stream) stream_options.reject("needs `stream` to be true");
  if (reply.stream && reply.prompt_logprobs > 0) body["prompt_logprobs"].reject("cannot be streamed");
  return reply;
}

void read_scheduling(const Field& body, Request& common) {
  // Some gateways use the time in milliseconds.
  common.priority = static_cast<std::int64_t>(body["priority"].bits().value_or(0));
  const Field salt = body["cache_salt"];
  common.cache_salt = salt.string().value_or("");
  if (salt && (common.cache_salt.empty() || common.cache_salt.size() > limits::kCacheSaltBytes)) {
    salt.reject(fmt::format("must have 1 to {} bytes", limits::kCacheSaltBytes));
  }
}

// Bounds what grows with the number of choices.
void check_size(const Field& body, const GenerationRequest& request) {
  const Field prompts = body[request.endpoint == Endpoint::Chat ? "messages" : "prompt"];
  const std::size_t prompt_tokens = request.prompt_tokens() * request.samples;
  const Request& common = request.common;
  std::size_t listed = common.stop_tokens.size() + common.logit_bias.size() + common.allowed_tokens.size();
  for (const auto& word : common.bad_words) listed += word.size();
  if (listed * request.choice_count() > limits::kListedTokens) {
    prompts.reject(fmt::format("and `n` repeat the request's lists of tokens to more than {} ids",
                               limits::kListedTokens));
  }

  if (common.prompt_logprobs && prompt_tokens * (*common.prompt_logprobs + 1) > limits::kPromptLogprobs) {
    body[request.reply.prompt_logprobs ? "prompt_logprobs" : "logprobs"].reject(
        fmt::format("would give the prompts more than {} values", limits::kPromptLogprobs));
  }

  std::size_t values = 0;
  for (std::size_t choice = 0; choice < request.choice_count() && !request.reply.stream; ++choice)
    values +=
        static_cast<std::size_t>(request.prompt_of(choice).max_tokens) * (common.logprobs.value_or(0) + 1);
  if (values > limits::kUnstreamedValues) {
    body["max_tokens"].reject(fmt::format(
        "allows more than {} tokens and alternatives over all choices; lower it, or stream the reply",
        limits::kUnstreamedValues));
  }
}

}  // namespace

GenerationRequest RequestReader::read(Endpoint endpoint, const Field& body, const HttpRequest& http) const {
  reject_unsupported_fields(body);
  GenerationRequest request{.endpoint = endpoint,
                            .id = read_id(endpoint, body, http.header("X-Request-Id")),
                            .arrived = http.arrived,
                            .samples = body["n"].integer(1, limits::kSamples).value_or(1),
                            .reply = read_reply_options(endpoint, body, options_)};
  read_sampling_fields(body, model_, request);
  if (request.samples > 1 && request.common.sampling.temperature == 0) {
    body["n"].reject("must be 1 at temperature 0");
  }
  read_scheduling(body, request.common);
  request.common.logprobs = request.reply.logprobs;
  request.common.prompt_logprobs = request.reply.prompt_logprobs;

  endpoint == Endpoint::Chat ? read_chat(body, request) : read_completion(body, request);
  request.text.end_tokens = model_.end_tokens();
  if (std::optional<GrammarSpec> spec = read_grammar_spec(body, request.tool_use))
    request.grammar_spec = std::make_shared<const GrammarSpec>(std::move(*spec));
  check_size(body, request);
  return request;
}

void RequestReader::read_completion(const Field& body, GenerationRequest& request) const {
  request.prompts = PromptReader(body, model_, request).read_batch();
  const Field arguments = body["prompt_template_kwargs"];
  const std::optional<bool> thinking = arguments ? renderer_.thinking(arguments) : false;
  for (Prompt& prompt : request.prompts) prompt.reasoning = format_.reasoning(prompt.tokens, thinking);
  if (request.reply.echo) {
    request.common.prompt_logprobs = std::max(request.reply.prompt_logprobs, request.reply.logprobs);
  }
}

void RequestReader::read_chat(const Field& body, GenerationRequest& request) const {
  request.tool_use = read_tool_use(body, format_.call_format(), options_.tool_strict_level);
  request.tool_use.streams = request.reply.stream;
  if (request.tool_use.choice == ToolChoice::Auto && !options_.enable_auto_tool_choice) {
    body["tool_choice"].reject(
        "is \"auto\", as it is by default beside `tools`, and \"auto\" tool choice requires "
        "--enable-auto-tool-choice and --tool-call-parser to be set");
  }

  const PromptReader reader(body, model_, request);
  RenderedChat chat = renderer_.render(body);
  Prompt& prompt = request.prompts.emplace_back(reader.read_chat(chat.prompt));
  prompt.reasoning = format_.reasoning(prompt.tokens, chat.opens_turn ? chat.thinking : false);
  if (prompt.reasoning != Reasoning::None) request.tool_use.reasoning_end = format_.reasoning_end();
  request.reply.reasoning_tokens = format_.parses_reasoning();
  if (request.reply.prompt_text) prompt.text = chat.prompt.plain();
  request.reply.role = chat.opens_turn ? options_.response_role : chat.last_turn.role;
  if (request.reply.echo && request.reply.role == chat.last_turn.role) {
    prompt.echo = std::move(chat.last_turn.content);
  }
}

}  // namespace moesaic
