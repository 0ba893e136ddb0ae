#include "server/openai/chat_encoder.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "server/openai/logprobs.h"

namespace moesaic {
namespace {

// Clients join the strings of a call's deltas, so its id and name are sent once.
Json tool_call_json(const ToolCallDelta& call, bool streamed) {
  Json json = Json::object();
  if (streamed) json["index"] = call.index;
  if (!call.name.empty()) {
    json["id"] = call.id;
    json["type"] = "function";
    json["function"]["name"] = call.name;
  }
  json["function"]["arguments"] = call.arguments;
  return json;
}

}  // namespace

ChatEncoder::ChatEncoder(std::shared_ptr<const PreparedRequest> request, const ReplyOptions& options,
                         const Tokenizer& tokenizer)
    : OpenAiEncoder(std::move(request), options, tokenizer,
                    options.stream ? "chat.completion.chunk" : "chat.completion"),
      prompt_(request_->prompts.front()),
      gathered_(request_->choice_count()) {}

ReplyCost ChatEncoder::cost(const ReplyOptions& options) { return shared_cost(options, kLogprobEntryBytes); }

std::size_t ChatEncoder::gather(std::size_t index, const ChoiceOutput& output, bool /*is_first*/) {
  gathered_[index].blocks.add(output.events);
  std::size_t bytes = 0;
  if (!prompt_owner_) {
    prompt_owner_ = index;
    bytes = gather_prompt(index, output.prompt_logprobs);
  }
  if (!options_.logprobs || !output.token) return bytes;
  return bytes +
         add_element(gathered_[index].logprobs,
                     logprob_entry(tokenizer_, *output.token, *options_.logprobs, options_.tokens_as_ids));
}

void ChatEncoder::take_text(std::size_t index, bool /*is_first*/, Json& choice) {
  ReplyDelta parts = gathered_[index].blocks.take();
  choice[options_.stream ? "delta" : "message"] = options_.stream ? delta(parts) : message(std::move(parts));
}

void ChatEncoder::take_logprobs(std::size_t index, TextBlocks& json) {
  take_array(json, R"({"content":)", gathered_[index].logprobs);
  json += "}";
}

void ChatEncoder::write_opening_events(std::size_t index, TextBlocks& stream) {
  const Json opening = {{"role", request_->role}, {"content", prompt_.echo}};
  open_event(stream);
  stream +=
      to_text({{"index", index}, {"delta", opening}, {"logprobs", nullptr}, {"finish_reason", nullptr}});
  stream += "]";
  if (index == prompt_owner_) write_prompt_fields(index, stream);
  close_event(index, stream);
}

Json ChatEncoder::message(ReplyDelta parts) const {
  parts.content.insert(0, prompt_.echo);
  const bool may_lack_content = prompt_.reasoning != Reasoning::None || !parts.tool_calls.empty();
  Json json = {{"role", request_->role},
               {"content", may_lack_content ? Json() : Json("")},
               {"reasoning", nullptr},
               {"reasoning_content", nullptr}};
  add_parts(parts, json);
  return json;
}

// Some clients take any `content` for the end of reasoning, and others expect it in every delta of plain
// text.
Json ChatEncoder::delta(const ReplyDelta& parts) const {
  Json json = Json::object();
  if (prompt_.reasoning == Reasoning::None && request_->tool_use->choice == ToolChoice::None)
    json["content"] = "";
  add_parts(parts, json);
  return json;
}

// Adds only the parts that are not empty. Older clients read `reasoning_content`, and newer ones `reasoning`.
void ChatEncoder::add_parts(const ReplyDelta& parts, Json& target) const {
  if (!parts.content.empty()) target["content"] = parts.content;
  if (!parts.reasoning.empty() && options_.reasoning) {
    target["reasoning"] = parts.reasoning;
    target["reasoning_content"] = parts.reasoning;
  }
  for (const ToolCallDelta& call : parts.tool_calls)
    target["tool_calls"].push_back(tool_call_json(call, options_.stream));
}

}  // namespace moesaic
