#include "server/responses/responses_reader.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/fields/sampling_fields.h"
#include "server/fields/structured_fields.h"
#include "server/fields/unread_fields.h"
#include "server/openai/logprobs.h"

namespace moesaic {
namespace {

constexpr UnsupportedField kUnsupportedResponsesFields[] = {
    {"conversation", "[]"},
    {"prompt", "[]"},
    {"enable_response_messages", "[false]"},
    {"previous_input_messages", "[[]]"},
    // These belong to chats, and a client that sends them would not get what it expects.
    {"messages", "[]"},
    {"max_tokens", "[]"},
    {"max_completion_tokens", "[]"},
    {"n", "[1]"},
    {"response_format", "[]"},
};

struct ResponsesPrompt {
  Chat chat;
  DeclaredTools tools;
  std::vector<SharedText> input;
};

ResponsesPrompt read_responses_prompt(const JsonView& body, const FindResponse& find) {
  reject_unsupported_fields(body, kUnsupportedResponsesFields);
  ResponsesPrompt prompt;
  ChatBuilder builder(body, {.messages = "input", .reasoning_effort = "reasoning.effort"});
  add_response_tools(body["tools"], builder, prompt.tools);
  if (std::string instructions = body["instructions"].string().value_or(""); !instructions.empty()) {
    builder.start_message("system", "instructions");
    builder.add_text(std::move(instructions));
  }
  InputItemReader items(builder, prompt.tools, find);
  if (const JsonView previous = body["previous_response_id"]) {
    items.read_previous(previous);
  } else if (body["input"].required().is_one_of("[[]]")) {
    body["input"].reject("must not be empty");
  }
  items.read_input(body["input"]);
  prompt.input = items.take_lists();

  Chat& chat = prompt.chat = std::move(builder.chat());
  read_response_tool_choice(body["tool_choice"], prompt.tools, chat.tools);
  chat.tools.parallel_calls = body["parallel_tool_calls"].boolean().value_or(true);
  // A call that breaks off is an item with the status "incomplete", whether or not the reply is streamed.
  chat.tools.streams_calls = true;
  chat.reasoning_effort = body["reasoning"]["effort"].string();
  const std::string truncation = body["truncation"].string().value_or("disabled");
  if (truncation != "auto" && truncation != "disabled")
    body["truncation"].reject(R"(must be "auto" or "disabled")");
  chat.drops_oldest_turns = truncation == "auto";
  return prompt;
}

// The other values of `include` ask for parts of items that are never made.
std::optional<int> read_response_logprobs(const JsonView& body, int max_logprobs) {
  const int alternatives =
      read_integer(body, param_ranges::logprobs("top_logprobs", max_logprobs)).value_or(0);
  const JsonView include = body["include"];
  bool wanted = alternatives > 0;
  for (std::size_t i = 0; i < include.size(); ++i)
    wanted |= include.at(i).required_string() == "message.output_text.logprobs";
  return wanted ? std::optional(alternatives) : std::nullopt;
}

// Returns the members of a Response that repeat its request, as JSON text without braces.
std::string echo_request(const JsonView& body, const Chat& chat, const ResponseOptions& options) {
  for (const std::string& key : body["metadata"].keys()) body["metadata"][key].required_string();
  const auto given_or = [&](const char* key, const Json& fallback) {
    return body[key] ? body[key].json() : fallback;
  };
  Json echo = {{"background", options.background},
               {"store", options.store},
               {"parallel_tool_calls", chat.tools.parallel_calls},
               {"truncation", chat.drops_oldest_turns ? "auto" : "disabled"},
               {"top_logprobs", options.logprobs.value_or(0)},
               {"max_output_tokens", value_or_null(body["max_output_tokens"].integer(1))},
               {"max_tool_calls", value_or_null(body["max_tool_calls"].integer(0))},
               {"service_tier", "default"},
               {"reasoning", {{"effort", value_or_null(chat.reasoning_effort)}, {"summary", nullptr}}},
               {"metadata", given_or("metadata", Json::object())},
               {"tool_choice", given_or("tool_choice", "auto")}};
  for (const char* key :
       {"previous_response_id", "prompt_cache_key", "safety_identifier", "user", "instructions"})
    echo[key] = value_or_null(body[key].string());
  const JsonView format = body["text"]["format"];
  echo["text"]["format"] = format ? format.json() : Json{{"type", "text"}};
  echo["tools"] = given_or("tools", Json::array());
  const std::string text = to_text(echo);
  return text.substr(1, text.size() - 2);
}

}  // namespace

Chat read_responses_chat(const JsonView& body, const FindResponse& find) {
  return read_responses_prompt(body, find).chat;
}

ResponsesRequest read_responses_request(const JsonView& body, const FindResponse& find,
                                        const TextModel& model, const ServerOptions& options) {
  ResponsesPrompt prompt = read_responses_prompt(body, find);
  // The id is never the client's own, since knowing it is what lets a client read the response.
  GenerateRequest request{.id = "resp_" + random_id()};
  GenerateParams& params = request.params;
  params = read_sampling_fields(body, model.info());
  params.max_tokens_field = "max_output_tokens";
  params.max_tokens = read_integer(body, param_ranges::max_tokens(false, params.max_tokens_field));
  params.clips_max_tokens = true;
  params.logprobs = read_response_logprobs(body, options.generator.max_logprobs);
  read_structured_fields(body, body["text"]["format"], prompt.chat.tools.choice == ToolChoice::Named, params);

  const auto reply = std::make_shared<ResponseOptions>();
  reply->model_name = options.served_names.front();
  reply->stream = body["stream"].boolean().value_or(false);
  reply->store = body["store"].boolean().value_or(true) && options.responses_store_bytes != 0;
  reply->background = body["background"].boolean().value_or(false);
  if (reply->background && !reply->store)
    body["background"].reject("needs `store`, and a server whose --responses-store-bytes is not 0");
  reply->reasoning = body["include_reasoning"].boolean().value_or(true);
  reply->logprobs = params.logprobs;
  reply->tokens_as_ids = options.return_tokens_as_token_ids;
  reply->echo = echo_request(body, prompt.chat, *reply);
  reply->tools = std::move(prompt.tools);

  if (!reply->store) prompt.input.clear();
  std::size_t held_bytes = kEchoCopies * reply->echo.size();
  for (const SharedText& list : prompt.input) held_bytes += list->size();
  reply->memory.add(held_bytes);
  request.reply_cost = {
      .is_streamed = reply->stream,
      .token_bytes = kTokenTextBytes + (params.logprobs.value_or(-1) + 1) * kLogprobEntryBytes};
  request.input = std::move(prompt.chat);
  return {std::move(request), reply, std::move(prompt.input)};
}

}  // namespace moesaic
