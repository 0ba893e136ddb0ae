#include "server/fields/chat_builder.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "generate/input/chat_renderer.h"
#include "generate/limits.h"
#include "generate/request_error.h"

namespace moesaic {

Chat start_chat(const JsonView& body) {
  Chat chat;
  chat.memory.add(kConversationCopies * body.root_bytes());
  add_template_arguments(body["chat_template_kwargs"], chat.conversation.arguments);
  return chat;
}

ToolChoice read_tool_choice(const JsonView& choice) {
  if (!choice) return ToolChoice::Auto;
  if (!choice.is_string()) return ToolChoice::Named;
  const std::string& word = choice.required_string();
  if (word == "none") return ToolChoice::None;
  if (word == "auto") return ToolChoice::Auto;
  if (word == "required") return ToolChoice::Required;
  choice.reject(R"(must be "none", "auto", "required" or an object that names a function)");
}

ToolChoice read_allowed_tools_mode(const JsonView& mode) {
  if (!mode.required().is_one_of(R"(["auto", "required"])")) mode.reject(R"(must be "auto" or "required")");
  return read_tool_choice(mode);
}

const std::string& read_tool_name(const JsonView& name) {
  if (name.required_string().empty()) name.reject("must not be empty");
  return name.required_string();
}

ChatBuilder::ChatBuilder(const JsonView& body, ChatFields fields) : chat_(start_chat(body)) {
  chat_.fields = std::move(fields);
}

const chat::Message* ChatBuilder::last_message() const {
  return chat_.conversation.messages.empty() ? nullptr : &chat_.conversation.messages.back();
}

void ChatBuilder::start_message(std::string role, std::string path) {
  chat::Message& message = chat_.conversation.messages.emplace_back();
  if (role == "assistant") message.form = chat::Message::Form::Null;
  message.role = std::move(role);
  chat_.fields.of_messages.push_back(std::move(path));
  resumes_text_ = false;
}

void ChatBuilder::start_tool_result(const std::string& call_id, std::string path) {
  start_message("tool", std::move(path));
  chat_.conversation.messages.back().fields["tool_call_id"] = call_id;
}

void ChatBuilder::add_text(std::string text) {
  chat::Message& message = chat_.conversation.messages.back();
  if (std::exchange(resumes_text_, false) && !message.parts.empty()) {
    message.parts.back() += text;
  } else {
    message.parts.push_back(std::move(text));
  }
  message.form = message.parts.size() > 1 ? chat::Message::Form::Parts : chat::Message::Form::Text;
}

void ChatBuilder::add_reasoning(std::string_view text) {
  if (text.empty()) return;
  Json& fields = chat_.conversation.messages.back().fields;
  for (const char* key : {"reasoning", "reasoning_content"})
    fields.emplace(key, "").first->get_ref<std::string&>() += text;
}

void ChatBuilder::add_call(const std::string& id, std::string name, std::string arguments) {
  chat::Call& call = chat_.conversation.messages.back().calls.emplace_back();
  call.name = std::move(name);
  call.fields = {{"id", id}, {"type", "function"}, {"function", {{"name", nullptr}, {"arguments", nullptr}}}};
  set_call_arguments(call, std::move(arguments), chat_.memory);
  resume_text();  // A chat's reply joins the text on both sides of a call in that way.
}

void ChatBuilder::continue_last_message() {
  const chat::Message* const last = last_message();
  if (!last || last->role != "assistant" || !last->calls.empty() || last->text().empty()) return;
  chat_.options.add_generation_prompt = false;
  chat_.options.continue_final_message = true;
}

void ChatBuilder::add_tool(Function function) {
  Json& shown = chat_.conversation.tools;
  std::vector<Tool>& tools = chat_.tools.tools;
  const std::size_t place = tool_places_.emplace(function.name, tools.size()).first->second;
  if (tool_places_.size() > limits::kTools)
    reject_field("tools", fmt::format("has more than {} functions", limits::kTools));

  Json definition = {{"name", function.name}};
  if (function.description) definition["description"] = std::move(*function.description);
  if (function.parameters) definition["parameters"] = function.parameters.json();
  if (function.strict) definition["strict"] = *function.strict;
  shown[place] = {{"type", "function"}, {"function", std::move(definition)}};
  tools.resize(shown.size());
  tools[place] = {std::move(function.name),
                  function.parameters.keys().empty() ? "" : function.parameters.text(),
                  function.strict.value_or(false)};
}

void ChatBuilder::remove_tools(const std::set<std::string>& names) {
  std::erase_if(chat_.conversation.tools.get_ref<Json::array_t&>(), [&](const Json& tool) {
    return names.contains(tool["function"]["name"].get<std::string>());
  });
  std::erase_if(chat_.tools.tools, [&](const Tool& tool) { return names.contains(tool.name); });
  tool_places_.clear();
  for (const Tool& tool : chat_.tools.tools) tool_places_.emplace(tool.name, tool_places_.size());
}

}  // namespace moesaic
