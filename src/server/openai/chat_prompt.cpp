#include "server/openai/chat_prompt.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/memory/memory_budget.h"
#include "core/text.h"
#include "server/api_error.h"
#include "server/openai/tool_fields.h"
#include "text/chat/conversation.h"

namespace moesaic {
namespace {

// A request is copied into a conversation, that is copied to be rendered, and the prompt comes back as text.
constexpr std::size_t kRequestCopies = 3;

Field text_of_part(const Field& part) {
  if (part.is_string()) return part;
  const std::string type = part["type"].string().value_or("");
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"];
  if (type == "refusal" || type == "thinking") return part[type];
  part["type"].reject("must be \"text\": the model takes no other input");
}

void read_content(const Field& content, chat::Message& message) {
  using Form = chat::Message::Form;
  if (content && !content.is_string() && !content.is_array())
    content.reject("must be a string or an array of text parts");
  if (content.is_string()) message.parts = {*content.string()};
  message.form = !content ? Form::Null : content.is_array() && content.size() > 0 ? Form::Parts : Form::Text;
  for (std::size_t i = 0; message.form == Form::Parts && i < content.size(); ++i) {
    const Field part = content.at(i);
    message.parts.push_back(*text_of_part(part).required().string());
  }
}

// A model may have written any arguments at all, and a later turn must not fail over them.
void read_arguments(const Field& arguments, chat::Call& call, MemoryLease& memory) {
  call.arguments_text = !arguments ? "" : arguments.is_string() ? *arguments.string() : arguments.text();
  const std::string_view trimmed = trim(call.arguments_text);
  if (trimmed.empty() || trimmed == "null") call.arguments_text = "{}";
  try {
    const Field parsed = Field::parse(call.arguments_text, "the arguments");
    memory.add(kRequestCopies * parsed.root_bytes());
    call.arguments = parsed.json();
  } catch (const ApiError&) {
    call.arguments = nullptr;
  }
}

// `function` has the call's name and its arguments, or for one of OpenAI's custom tools its `input`.
chat::Call read_call(const Field& function, Json fields, MemoryLease& memory) {
  chat::Call call{.name = function.required()["name"].string().value_or(""), .fields = std::move(fields)};
  read_arguments(function[function["input"] ? "input" : "arguments"], call, memory);
  call.fields.erase("custom");
  if (call.fields.contains("type")) call.fields["type"] = "function";
  // The keys stay, since a template may print them in their order.
  for (const char* key : {"name", "arguments"}) {
    if (call.fields["function"].contains(key)) call.fields["function"][key] = nullptr;
  }
  return call;
}

chat::Message read_message(const Field& field, MemoryLease& memory) {
  constexpr std::string_view kReadKeys[] = {"role",    "content",   "tool_calls",       "function_call",
                                            "refusal", "reasoning", "reasoning_content"};
  chat::Message message{.role = *field["role"].required().string()};
  read_content(field["content"], message);
  if (field["audio"]) field["audio"].reject("is not supported: the model takes only text");
  if (const std::string refusal = field["refusal"].string().value_or(""); !refusal.empty()) {
    message.parts = {message.text().empty() ? refusal : message.text() + '\n' + refusal};
    message.form = chat::Message::Form::Text;
  }

  const Field calls = field["tool_calls"];
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Field call = calls.at(i);
    message.calls.push_back(
        read_call(call[call["custom"] && !call["function"] ? "custom" : "function"], call.json(), memory));
  }
  if (const Field older = field["function_call"]; older && message.calls.empty())
    message.calls.push_back(read_call(older, Json::object(), memory));

  if (const auto reasoning = field[field["reasoning"] ? "reasoning" : "reasoning_content"].string())
    message.fields = {{"reasoning", *reasoning}, {"reasoning_content", *reasoning}};
  // Templates test for keys, so those that are null stay out.
  auto& members = message.fields.get_ref<Json::object_t&>();
  members.reserve(members.size() + field.json().size());
  for (const auto& [key, value] : field.json().items()) {
    // Appended, since a search for each of thousands of keys would take quadratic time.
    if (!value.is_null() && std::ranges::count(kReadKeys, key) == 0) members.emplace_back(key, value);
  }
  return message;
}

// `source` holds a template's own keyword arguments.
void add_arguments(const Field& source, Json& variables) {
  variables.get_ref<Json::object_t&>().reserve(variables.size() + source.keys().size());
  for (const std::string& key : source.keys()) {
    if (key == "messages" || key == "chat_template") source[key].reject("may not be set here");
    if (key != "add_generation_prompt" && key != "continue_final_message")
      variables[key] = source[key].json();
  }
}

chat::Conversation read_conversation(const Field& request, bool with_tools, MemoryLease& memory) {
  chat::Conversation conversation;
  const Field tools = request["tools"];
  for (std::size_t i = 0; i < tools.size(); ++i) {
    read_function_name(tools.at(i));
    if (!with_tools) continue;
    const Json& tool = tools.at(i).json();
    conversation.tools.push_back(
        tools.at(i)["type"] ? tool : Json{{"type", "function"}, {"function", tool["function"]}});
  }
  if (const Field documents = request["documents"]; documents.size() > 0)
    conversation.documents = documents.json();
  if (const auto effort = request["reasoning_effort"].string())
    conversation.arguments = {{"reasoning_effort", *effort}, {"enable_thinking", *effort != "none"}};
  add_arguments(request["chat_template_kwargs"], conversation.arguments);

  const Field messages = request["messages"];
  if (messages.required().size() == 0) messages.reject("must not be empty");
  conversation.messages.reserve(messages.size());
  for (std::size_t i = 0; i < messages.size(); ++i)
    conversation.messages.push_back(read_message(messages.at(i), memory));
  return conversation;
}

// Families of templates differ in the name, and either turns thinking on.
std::optional<bool> read_thinking(const Json& arguments, const Json& defaults) {
  std::optional<bool> thinking;
  for (const char* name : {"enable_thinking", "thinking"}) {
    const Json& source = arguments.contains(name) ? arguments : defaults;
    const auto found = source.find(name);
    if (found != source.end() && found->is_boolean()) thinking = thinking == true || found->get<bool>();
  }
  return thinking;
}

ChatOptions read_options(const Field& request) {
  const auto read_switch = [&](std::string_view name) {
    const auto given = request["chat_template_kwargs"][name].boolean();
    return given ? given : request[name].boolean();
  };
  const ChatOptions options{.add_generation_prompt = read_switch("add_generation_prompt").value_or(true),
                            .continue_final_message = read_switch("continue_final_message").value_or(false)};
  if (options.add_generation_prompt && options.continue_final_message) {
    request["continue_final_message"].reject("needs `add_generation_prompt` to be false");
  }
  return options;
}

}  // namespace

ChatRenderer::ChatRenderer(const TextModel& model, const ServerOptions& options)
    : model_(model),
      options_(options),
      default_arguments_(read_default_template_arguments(options)),
      blank_template_(options.trust_request_chat_template ? ChatTemplate::load(model.tokenizer_folder(), "")
                                                          : std::nullopt) {}

RenderedChat ChatRenderer::render(const Field& request) const {
  const bool hide_tools =
      options_.exclude_tools_when_tool_choice_none && request["tool_choice"].is_one_of(R"(["none"])");
  MemoryLease memory(kRequestCopies * request.root_bytes());
  chat::Conversation conversation = read_conversation(request, !hide_tools, memory);
  const chat::PromptOptions options{.chat = read_options(request),
                                    .default_arguments = &default_arguments_.json(),
                                    .parse_control_tokens = options_.parse_control_tokens};
  const chat::Message& last = conversation.messages.back();
  RenderedChat rendered{.thinking = read_thinking(conversation.arguments, default_arguments_.json()),
                        .opens_turn = options.chat.add_generation_prompt,
                        .last_turn = {last.role, last.text()}};
  try {
    rendered.prompt = choose_prompter(request).render(std::move(conversation), options);
  } catch (const chat::Unrenderable& fault) {
    throw ApiError(400, fault.what(), top_level_field(fault.path()));
  }
  return rendered;
}

std::optional<bool> ChatRenderer::thinking(const Field& arguments) const {
  if (!arguments.json().is_object()) arguments.reject("must be an object");
  return read_thinking(arguments.json(), default_arguments_.json());
}

chat::Prompter ChatRenderer::choose_prompter(const Field& request) const {
  const Field own = request["chat_template"];
  if (!own && !model_.prompter())
    throw chat::Unrenderable("messages", "the model has no chat template; give one with --chat-template");
  if (!own) return *model_.prompter();
  if (!blank_template_) own.reject("needs the server's --trust-request-chat-template");
  const std::optional<std::string> source = own.string();
  try {
    return {blank_template_->with_source(*source), model_.tokenizer()};
  } catch (const Error& fault) {
    own.reject(fmt::format("is not usable as {}", fault.what()));
  }
}

Field read_default_template_arguments(const ServerOptions& options) {
  constexpr std::string_view kFlag = "--default-chat-template-kwargs";
  Field arguments = Field::parse(options.default_chat_template_kwargs.value_or("{}"), kFlag);
  try {
    Json variables = Json::object();
    add_arguments(arguments, variables);
  } catch (const ApiError& fault) {
    fail("{}: {}", kFlag, fault.what());
  }
  return arguments;
}

}  // namespace moesaic
