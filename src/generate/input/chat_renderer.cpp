#include "generate/input/chat_renderer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/text.h"
#include "generate/request.h"
#include "generate/request_error.h"
#include "generate/text_model.h"

namespace moesaic {
namespace {

// Families of templates differ in the argument's name, and either turns thinking on.
std::optional<bool> find_thinking(const Json& arguments, const Json& defaults) {
  // MiniMax-M3 chooses for itself in this mode, whatever the other switches say.
  const Json& modes = arguments.contains("thinking_mode") ? arguments : defaults;
  if (modes.contains("thinking_mode") && modes["thinking_mode"] == "adaptive") return std::nullopt;
  std::optional<bool> thinking;
  for (const char* name : {"enable_thinking", "thinking"}) {
    const Json& source = arguments.contains(name) ? arguments : defaults;
    const auto found = source.find(name);
    if (found != source.end() && found->is_boolean()) thinking = thinking == true || found->get<bool>();
  }
  return thinking;
}

// Turns a path in the conversation into one in the request.
std::string path_in_request(std::string_view path, const ChatFields& fields) {
  constexpr std::string_view kElement = "messages[";
  if (path == "messages") return std::string(fields.messages);
  if (!path.starts_with(kElement) || fields.of_messages.empty()) return std::string(path);
  const std::string_view index = path.substr(kElement.size(), path.find(']') - kElement.size());
  return fields.of_messages.at(parse_whole<std::size_t>(index).value_or(0));
}

}  // namespace

ChatRenderer::ChatRenderer(const TextModel& model, const GeneratorOptions& options)
    : model_(model),
      options_(options),
      default_arguments_(read_default_template_arguments(options)),
      blank_template_(options.trust_request_chat_template
                          ? ChatTemplate::load(model.tokenizer_folder(), "", model.tokenizer_mode())
                          : std::nullopt) {}

RenderedChat ChatRenderer::render(Chat chat) const {
  chat::Conversation& conversation = chat.conversation;
  const bool opens_turn = chat.options.add_generation_prompt;
  if (conversation.messages.empty()) reject_field(chat.fields.messages, "must not be empty");
  if (opens_turn && chat.options.continue_final_message)
    reject_field("continue_final_message", "needs `add_generation_prompt` to be false");
  if (options_.exclude_tools_when_tool_choice_none && chat.tools.choice == ToolChoice::None)
    conversation.tools.clear();

  const chat::Message& last = conversation.messages.back();
  RenderedChat rendered{
      .thinking = opens_turn ? find_thinking(conversation.arguments, default_arguments_.json()) : false,
      .role = opens_turn ? options_.response_role : last.role};
  if (rendered.role == last.role) rendered.echo = last.text();
  try {
    rendered.prompt =
        choose_prompter(chat.chat_template)
            .render(std::move(conversation), {.chat = chat.options,
                                              .default_arguments = &default_arguments_.json(),
                                              .parse_control_tokens = options_.parse_control_tokens});
  } catch (const chat::Unrenderable& fault) {
    reject_field(path_in_request(fault.path(), chat.fields), "cannot be rendered: " + fault.reason());
  }
  return rendered;
}

chat::Prompter ChatRenderer::choose_prompter(const std::optional<std::string>& own_template) const {
  if (!own_template) {
    if (model_.prompter()) return *model_.prompter();
    throw chat::Unrenderable("messages", "the model " + missing_template_advice(model_.tokenizer_mode()));
  }
  if (has_built_in_template(model_.tokenizer_mode()))
    reject_field("chat_template",
                 "needs the server's --tokenizer-mode hf, since this model's prompt format is built in");
  if (!blank_template_) reject_field("chat_template", "needs the server's --trust-request-chat-template");
  try {
    return {blank_template_->with_source(*own_template), model_.tokenizer()};
  } catch (const Error& fault) {
    reject_field("chat_template", fmt::format("is not usable as {}", fault.what()));
  }
}

void set_call_arguments(chat::Call& call, std::string text, MemoryLease& memory) {
  const std::string_view trimmed = trim(text);
  call.arguments_text = trimmed.empty() || trimmed == "null" ? "{}" : std::move(text);
  try {
    const JsonView parsed = JsonView::parse(call.arguments_text, "the arguments");
    memory.add(kConversationCopies * parsed.root_bytes());
    call.arguments = parsed.json();
  } catch (const Error&) {
    call.arguments = nullptr;
  }
}

void add_template_arguments(const JsonView& source, Json& arguments) {
  const std::vector<std::string> keys = source.keys();
  arguments.get_ref<Json::object_t&>().reserve(arguments.size() + keys.size());
  for (const std::string& key : keys) {
    if (key == "messages" || key == "chat_template") source[key].reject("may not be set here");
    if (key != "add_generation_prompt" && key != "continue_final_message")
      arguments[key] = source[key].json();
  }
}

JsonView read_default_template_arguments(const GeneratorOptions& options) {
  constexpr std::string_view kFlag = "--default-chat-template-kwargs";
  JsonView source = JsonView::parse(options.default_chat_template_kwargs.value_or("{}"), kFlag);
  try {
    Json arguments = Json::object();
    add_template_arguments(source, arguments);
  } catch (const JsonError& fault) {
    fail("{}: {}", kFlag, fault.what());
  }
  return source;
}

}  // namespace moesaic
