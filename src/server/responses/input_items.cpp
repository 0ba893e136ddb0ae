#include "server/responses/input_items.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/text.h"
#include "generate/input/chat_renderer.h"
#include "generate/request_error.h"

namespace moesaic {
namespace {

// A stored conversation may be as large as the body that would carry it whole.
constexpr std::size_t kConversationBytes = 32 << 20;

std::string type_of_item(const JsonView& item) {
  if (!item.is_object()) item.reject("must be an object");
  return item["type"].string().value_or(item["id"] && !item["role"] && !item["content"] ? "item_reference"
                                                                                        : "message");
}

const std::string& text_of_item_part(const JsonView& part) {
  if (part.is_string()) return part.required_string();
  const std::string& type = part["type"].required_string();
  if (type == "input_text" || type == "output_text" || type == "text") return part["text"].required_string();
  if (type == "refusal") return part["refusal"].required_string();
  part["type"].reject(fmt::format("is \"{:.100}\": {}, and no file", type, kTextOnly));
}

// A summary stands in only for reasoning that another server has withheld.
std::string text_of_reasoning(const JsonView& item) {
  const JsonView parts = item[item["content"].size() > 0 ? "content" : "summary"];
  std::string text;
  for (std::size_t i = 0; i < parts.size(); ++i)
    (text += i > 0 ? "\n" : "") += parts.at(i)["text"].required_string();
  return text;
}

std::string response_of_item(const std::string& id) {
  const std::size_t first = id.find('_');
  const std::size_t last = id.rfind('_');
  return "resp" + (first < last ? id.substr(first, last - first) : "");
}

}  // namespace

std::string output_item_id(std::string_view prefix, std::string_view response_id, std::size_t index) {
  return fmt::format("{}{}_{}", prefix, response_id.substr(response_id.find('_')), index);
}

std::size_t stored_input_bytes(const JsonView& body, const FindResponse& find) {
  std::size_t bytes = 0;
  if (const auto previous = find(body["previous_response_id"].string().value_or("")))
    bytes = previous->input_bytes() + previous->output_bytes();
  const JsonView input = body["input"];
  for (std::size_t i = 0; input.is_array() && i < input.size(); ++i) {
    if (type_of_item(input.at(i)) != "item_reference") continue;
    if (const auto response = find(response_of_item(input.at(i)["id"].required_string())))
      bytes += response->output_bytes();
  }
  return bytes;
}

void InputItemReader::read_previous(const JsonView& id) {
  const std::shared_ptr<const StoredResponse> previous = find_(id.required_string());
  if (!previous) {
    throw RequestError(
        RequestError::Kind::NotFound,
        fmt::format("`previous_response_id` names \"{:.100}\", which is not stored; send the whole "
                    "conversation as `input`",
                    id.required_string()),
        id.path());
  }
  if (previous->run) id.reject("names a response that is still in progress");
  lists_ = previous->input;
  lists_.push_back(previous->output);
  for (const SharedText& list : lists_) {
    count_bytes(list->size(), id.path());
    const JsonView items = JsonView::parse(*list, "a stored response")["items"];
    builder_.chat().memory.add(kConversationCopies * items.root_bytes());
    for (std::size_t i = 0; i < items.size(); ++i) add_item(items.at(i), id.path());
  }
}

void InputItemReader::read_input(const JsonView& input) {
  std::string list = R"({"items":[)";
  if (input.is_string()) {
    builder_.start_message("user", input.path());
    builder_.add_text(input.required_string());
    list += to_text({{"role", "user"}, {"content", input.json()}});
    count_bytes(list.size(), input.path());
  } else if (input && !input.is_array()) {
    input.reject("must be a string or an array of items");
  }
  for (std::size_t i = 0; input.is_array() && i < input.size(); ++i) {
    const JsonView given = input.at(i);
    const bool is_reference = type_of_item(given) == "item_reference";
    const JsonView item = is_reference ? resolve(given) : given;
    const std::string text = item.text();
    count_bytes(text.size(), input.path());
    if (is_reference)
      builder_.chat().memory.add(kConversationCopies * json_footprint(text, "an item").value_bytes);
    add_item(item, given.path());
    (list += i > 0 ? "," : "") += text;
    if (i + 1 == input.size() && follows_unfinished_) builder_.continue_last_message();
  }
  (list += "]}").shrink_to_fit();
  lists_.push_back(std::make_shared<const std::string>(std::move(list)));
}

void InputItemReader::count_bytes(std::size_t bytes, std::string_view field) {
  bytes_ += bytes;
  if (bytes_ > kConversationBytes)
    reject_field(field, fmt::format("brings the conversation to over {} bytes", kConversationBytes));
}

JsonView InputItemReader::resolve(const JsonView& reference) {
  const std::string& id = reference["id"].required_string();
  const std::string response_id = response_of_item(id);
  if (!outputs_.contains(response_id)) {
    if (const auto response = find_(response_id); response && response->output)
      outputs_.emplace(response_id, JsonView::parse(*response->output, "a stored response")["items"]);
  }
  if (const auto output = outputs_.find(response_id); output != outputs_.end()) {
    JsonView item = output->second.at(parse_whole<std::size_t>(id.substr(id.rfind('_') + 1)).value_or(0));
    if (item["id"].string() == id) return item;
  }
  throw RequestError(RequestError::Kind::NotFound,
                     fmt::format("`{}` names no output item of a stored response", reference["id"].path()),
                     "input");
}

void InputItemReader::add_item(const JsonView& item, const std::string& path) {
  const std::string type = type_of_item(item);
  if (type == "message") {
    add_message(item, path);
  } else if (type == "reasoning") {
    const std::string text = text_of_reasoning(item);
    if (text.empty()) return;
    join_assistant(false, path);
    builder_.add_reasoning(text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    join_assistant(true, path);
    builder_.add_call(item["call_id"].required_string(),
                      called_name(item["namespace"].string().value_or(""), read_tool_name(item["name"])),
                      type == "function_call"
                          ? item["arguments"].required_string()
                          : to_text({{kCustomToolArgument, item["input"].required_string()}}));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    builder_.start_tool_result(item["call_id"].required_string(), path);
    add_parts(item["output"].required());
  } else if (type == "additional_tools") {
    add_response_tools(item["tools"].required(), builder_, tools_);
  } else {
    item["type"].reject(
        fmt::format("is \"{:.100}\": only messages, reasoning, and the calls and outputs of function and "
                    "custom tools are supported",
                    type));
  }
  follows_unfinished_ = type == "message" && item["role"].required_string() == "assistant" &&
                        item["status"].is_one_of(R"(["in_progress", "incomplete"])");
}

void InputItemReader::add_message(const JsonView& item, const std::string& path) {
  const std::string& role = item["role"].required_string();
  if (role == "assistant") {
    join_assistant(false, path);
  } else if (role == "user" || role == "system" || role == "developer") {
    builder_.start_message(role, path);
  } else {
    item["role"].reject(R"(must be "user", "assistant", "system" or "developer")");
  }
  add_parts(item["content"].required());
}

void InputItemReader::add_parts(const JsonView& content) {
  if (content.is_string()) return builder_.add_text(content.required_string());
  if (!content.is_array()) content.reject("must be a string or an array of text parts");
  for (std::size_t i = 0; i < content.size(); ++i) builder_.add_text(text_of_item_part(content.at(i)));
}

// A turn's reasoning, text and calls are separate items. Text ends the turn unless calls go with it, since
// their results must follow the message that has them.
void InputItemReader::join_assistant(bool is_call, const std::string& path) {
  const chat::Message* const last = builder_.last_message();
  if (last && last->role == "assistant") {
    if (follows_unfinished_) return builder_.resume_text();
    if (is_call || last->parts.empty() || !last->calls.empty()) return;
  }
  builder_.start_message("assistant", path);
}

}  // namespace moesaic
