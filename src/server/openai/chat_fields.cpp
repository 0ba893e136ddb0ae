#include "server/openai/chat_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/memory/memory_budget.h"
#include "generate/input/chat_renderer.h"
#include "generate/limits.h"
#include "server/fields/chat_builder.h"
#include "server/fields/sampling_fields.h"
#include "text/chat/conversation.h"

namespace moesaic {
namespace {

// Clients also attach media to a message, or to a part of text, under these keys.
void refuse_attached_media(const JsonView& owner) {
  for (const char* key : {"image", "images", "image_url", "image_embeds", "input_image", "audio", "audios",
                          "audio_url", "audio_embeds", "input_audio", "video", "videos", "video_url"}) {
    const JsonView media = owner[key];
    if (media && !(media.is_array() && media.size() == 0))
      media.reject(fmt::format("is not supported: {}", kTextOnly));
  }
}

JsonView text_of_part(const JsonView& part) {
  if (part.is_string()) return part;
  const std::string type = part["type"].string().value_or("");
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"];
  if (type == "refusal" || type == "thinking") return part[type];
  // vLLM lets a part show its type by its key alone.
  for (const std::string& key : type.empty() ? part.keys() : std::vector<std::string>()) {
    if (key != "type" && key != "text") part[key].reject(fmt::format("is not supported: {}", kTextOnly));
  }
  part["type"].reject(fmt::format("must be \"text\": {}", kTextOnly));
}

void read_content(const JsonView& content, chat::Message& message) {
  using Form = chat::Message::Form;
  if (content && !content.is_string() && !content.is_array())
    content.reject("must be a string or an array of text parts");
  if (content.is_string()) message.parts = {*content.string()};
  message.form = !content ? Form::Null : content.is_array() && content.size() > 0 ? Form::Parts : Form::Text;
  for (std::size_t i = 0; message.form == Form::Parts && i < content.size(); ++i) {
    const JsonView part = content.at(i);
    message.parts.push_back(*text_of_part(part).required().string());
    if (!part.is_string()) refuse_attached_media(part);
  }
}

// `function` has the call's name and its arguments, or for one of OpenAI's custom tools its `input`.
chat::Call read_call(const JsonView& function, Json fields, MemoryLease& memory) {
  chat::Call call{.name = function.required()["name"].string().value_or(""), .fields = std::move(fields)};
  const JsonView arguments = function[function["input"] ? "input" : "arguments"];
  set_call_arguments(call, arguments.is_string() ? arguments.required_string() : arguments.text(), memory);
  call.fields.erase("custom");
  if (call.fields.contains("type")) call.fields["type"] = "function";
  // The keys stay, since a template may print them in their order.
  for (const char* key : {"name", "arguments"}) {
    if (call.fields["function"].contains(key)) call.fields["function"][key] = nullptr;
  }
  return call;
}

chat::Message read_message(const JsonView& field, MemoryLease& memory) {
  constexpr std::string_view kReadKeys[] = {"role",    "content",   "tool_calls",       "function_call",
                                            "refusal", "reasoning", "reasoning_content"};
  chat::Message message{.role = *field["role"].required().string()};
  read_content(field["content"], message);
  refuse_attached_media(field);
  if (const std::string refusal = field["refusal"].string().value_or(""); !refusal.empty()) {
    message.parts = {message.text().empty() ? refusal : message.text() + '\n' + refusal};
    message.form = chat::Message::Form::Text;
  }

  const JsonView calls = field["tool_calls"];
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const JsonView call = calls.at(i);
    message.calls.push_back(
        read_call(call[call["custom"] && !call["function"] ? "custom" : "function"], call.json(), memory));
  }
  if (const JsonView older = field["function_call"]; older && message.calls.empty())
    message.calls.push_back(read_call(older, Json::object(), memory));

  if (const auto reasoning = field[field["reasoning"] ? "reasoning" : "reasoning_content"].string())
    message.fields = {{"reasoning", *reasoning}, {"reasoning_content", *reasoning}};
  // Templates test for keys, so those that are null stay out.
  auto& members = message.fields.get_ref<Json::object_t&>();
  members.reserve(members.size() + field.json().size());
  for (const auto& [key, value] : field.json().items()) {
    // Members are appended, since a search for each of thousands of keys would take quadratic time.
    if (!value.is_null() && std::ranges::count(kReadKeys, key) == 0) members.emplace_back(key, value);
  }
  return message;
}

// Returns the name in a tool or a tool choice: {"type": "function", "function": {"name": ...}}.
std::string read_function_name(const JsonView& item) {
  if (item["type"].string().value_or("function") != "function") item["type"].reject("must be \"function\"");
  return read_tool_name(item["function"].required()["name"]);
}

void read_allowed_tools(const JsonView& allowed, ToolOptions& options) {
  options.choice = read_allowed_tools_mode(allowed["mode"]);
  const JsonView tools = allowed["tools"].required();
  if (tools.size() > limits::kTools) tools.reject(fmt::format("has more than {} functions", limits::kTools));
  options.allowed.emplace();
  for (const JsonView& tool : tools.items()) options.allowed->push_back(read_function_name(tool));
}

}  // namespace

Chat read_template_fields(const JsonView& body) {
  Chat chat = start_chat(body);
  chat::Conversation& conversation = chat.conversation;
  const JsonView tools = body["tools"];
  for (std::size_t i = 0; i < tools.size(); ++i) {
    const JsonView tool = tools.at(i);
    read_function_name(tool);
    conversation.tools.push_back(
        tool["type"] ? tool.json() : Json{{"type", "function"}, {"function", tool["function"].json()}});
  }
  if (body["tool_choice"].is_one_of(R"(["none"])")) chat.tools.choice = ToolChoice::None;
  if (const JsonView documents = body["documents"]; documents.size() > 0)
    conversation.documents = documents.json();
  chat.reasoning_effort = body["reasoning_effort"].string();

  const JsonView arguments = body["chat_template_kwargs"];
  const auto read_switch = [&](std::string_view name) {
    const auto given = arguments[name].boolean();
    return given ? given : body[name].boolean();
  };
  chat.options.add_generation_prompt = read_switch("add_generation_prompt").value_or(true);
  chat.options.continue_final_message = read_switch("continue_final_message").value_or(false);
  chat.chat_template = body["chat_template"].string();
  return chat;
}

void read_messages(const JsonView& body, Chat& chat) {
  const JsonView messages = body["messages"].required();
  chat.conversation.messages.reserve(messages.size());
  for (std::size_t i = 0; i < messages.size(); ++i)
    chat.conversation.messages.push_back(read_message(messages.at(i), chat.memory));
}

ToolOptions read_tool_fields(const JsonView& body) {
  ToolOptions options{.choice = read_tool_choice(body["tool_choice"]),
                      .parallel_calls = body["parallel_tool_calls"].boolean().value_or(true)};
  const JsonView tools = body["tools"];
  for (std::size_t i = 0; i < elements_to_read(tools, limits::kTools); ++i) {
    std::string name = read_function_name(tools.at(i));
    const JsonView function = tools.at(i)["function"];
    const JsonView parameters = function["parameters"];
    options.tools.push_back({std::move(name), parameters.keys().empty() ? "" : parameters.text(),
                             function["strict"].boolean().value_or(false)});
  }
  const JsonView choice = body["tool_choice"];
  if (choice.is_object() && choice["type"].is_one_of(R"(["allowed_tools"])")) {
    read_allowed_tools(choice["allowed_tools"].required(), options);
  } else if (options.choice == ToolChoice::Named && !options.tools.empty()) {
    options.named = read_function_name(choice);
  }
  return options;
}

}  // namespace moesaic
