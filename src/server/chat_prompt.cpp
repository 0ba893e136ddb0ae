#include "server/chat_prompt.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/memory_budget.h"
#include "server/api_error.h"
#include "server/tool_fields.h"

namespace moesaic {
namespace {

// A request is copied into the variables, those are copied to be rendered, and the prompt comes back as text.
constexpr std::size_t kRequestCopies = 3;

Field text_of_part(const Field& part) {
  if (part.is_string()) return part;
  const std::string type = part["type"].string().value_or("");
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"];
  if (type == "refusal" || type == "thinking") return part[type];
  part["type"].reject("must be \"text\": the model takes no other input");
}

std::string read_content(const Field& content) {
  if (!content || content.is_string()) return content.string().value_or("");
  if (!content.is_array()) content.reject("must be a string or an array of text parts");
  std::string text;
  for (std::size_t i = 0; i < content.size(); ++i) {
    if (i > 0) text += '\n';
    text += *text_of_part(content.at(i)).required().string();
  }
  return text;
}

// The API carries a call's arguments as a string, and templates expect an object.
Json read_tool_call(const Field& call, MemoryLease& memory) {
  read_function_name(call);
  Json result = call.json();
  const Field arguments = call["function"]["arguments"];
  if (arguments && !arguments.is_string()) return result;

  const std::string text = arguments.string().value_or("");
  try {
    const Field parsed = Field::parse(text.empty() ? "{}" : text, "its text");
    memory.add(kRequestCopies * parsed.root_bytes());
    result["function"]["arguments"] = parsed.json();
  } catch (const ApiError& fault) {
    arguments.reject(fmt::format("is not usable: {}", fault.what()));
  }
  return result;
}

Json read_message(const Field& message, MemoryLease& memory) {
  constexpr std::string_view kReadKeys[] = {"role", "content", "tool_calls", "reasoning",
                                            "reasoning_content"};
  Json result = {{"role", *message["role"].required().string()},
                 {"content", read_content(message["content"])}};

  const Field calls = message["tool_calls"];
  for (std::size_t i = 0; i < calls.size(); ++i)
    result["tool_calls"].push_back(read_tool_call(calls.at(i), memory));

  if (const auto reasoning = message[message["reasoning"] ? "reasoning" : "reasoning_content"].string()) {
    result["reasoning"] = *reasoning;
    result["reasoning_content"] = *reasoning;
  }
  // Templates test for keys, so those that are null or hold no calls stay out.
  auto& members = result.get_ref<Json::object_t&>();
  for (const auto& [key, value] : message.json().items()) {
    // Appended, since a search for each of thousands of keys would take quadratic time.
    if (!value.is_null() && std::ranges::count(kReadKeys, key) == 0) members.emplace_back(key, value);
  }
  return result;
}

Json read_messages(const Field& messages, MemoryLease& memory) {
  if (messages.required().size() == 0) messages.reject("must not be empty");
  Json result = Json::array();
  const Dismantler dismantler(result);
  for (std::size_t i = 0; i < messages.size(); ++i) result.push_back(read_message(messages.at(i), memory));
  return std::exchange(result, {});
}

// `source` holds a template's own keyword arguments.
void add_arguments(const Field& source, Json& variables) {
  for (const std::string& key : source.keys()) {
    if (key == "messages" || key == "chat_template") source[key].reject("may not be set here");
    if (key != "add_generation_prompt" && key != "continue_final_message")
      variables[key] = source[key].json();
  }
}

Json read_variables(const Field& request, const Field& default_arguments, bool with_tools,
                    MemoryLease& memory) {
  Json variables = Json::object();
  add_arguments(default_arguments, variables);

  const Field tools = request["tools"];
  for (std::size_t i = 0; i < tools.size(); ++i) read_function_name(tools.at(i));
  if (with_tools && tools.size() > 0) variables["tools"] = tools.json();

  if (const Field documents = request["documents"]; documents.size() > 0) {
    variables["documents"] = documents.json();
  }
  if (const auto effort = request["reasoning_effort"].string()) {
    variables["reasoning_effort"] = *effort;
    variables["enable_thinking"] = *effort != "none";
  }
  add_arguments(request["chat_template_kwargs"], variables);
  variables["messages"] =
      read_messages(request["messages"], memory);  // last, as adding a key copies the others
  return variables;
}

// Families of templates differ in the name, and either turns thinking on.
std::optional<bool> read_thinking(const Json& variables) {
  std::optional<bool> thinking;
  for (const char* name : {"enable_thinking", "thinking"}) {
    const auto found = variables.find(name);
    if (found != variables.end() && found->is_boolean()) thinking = thinking == true || found->get<bool>();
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

std::string fill_template(const std::optional<ChatTemplate>& chat_template, const Json& variables,
                          const ChatOptions& options) {
  try {
    if (!chat_template) fail("the model has no chat template; give one with --chat-template");
    return chat_template->render(variables, options);
  } catch (const Error& fault) {
    throw ApiError(400, fmt::format("`messages` cannot be rendered: {}", fault.what()), "messages");
  }
}

}  // namespace

ChatRenderer::ChatRenderer(const ServedModel& model, const ServerOptions& options)
    : model_(model),
      options_(options),
      default_arguments_(read_default_template_arguments(options)),
      blank_template_(options.trust_request_chat_template ? ChatTemplate::load(model.tokenizer_folder(), "")
                                                          : std::nullopt) {}

RenderedChat ChatRenderer::render(const Field& request) const {
  const bool hide_tools =
      options_.exclude_tools_when_tool_choice_none && request["tool_choice"].is_one_of(R"(["none"])");
  MemoryLease memory(kRequestCopies * request.root_bytes());
  Json variables = read_variables(request, default_arguments_, !hide_tools, memory);
  const Dismantler dismantler(variables);
  const ChatOptions options = read_options(request);
  const Json& last = variables["messages"].back();
  return {.text = fill_template(choose_template(request), variables, options),
          .thinking = read_thinking(variables),
          .opens_turn = options.add_generation_prompt,
          .last_turn = {last["role"].get<std::string>(), last["content"].get<std::string>()}};
}

std::optional<ChatTemplate> ChatRenderer::choose_template(const Field& request) const {
  const Field own = request["chat_template"];
  if (!own) return model_.chat_template();
  if (!blank_template_) own.reject("needs the server's --trust-request-chat-template");
  const std::optional<std::string> source = own.string();
  try {
    return blank_template_->with_source(*source);
  } catch (const Error& fault) {
    own.reject(fmt::format("is not usable as {}", fault.what()));
  }
}

Field read_default_template_arguments(const ServerOptions& options) {
  constexpr std::string_view kFlag = "--default-chat-template-kwargs";
  Field arguments = Field::parse(options.default_chat_template_kwargs.value_or("{}"), kFlag);
  try {
    Json variables;
    add_arguments(arguments, variables);
  } catch (const ApiError& fault) {
    fail("{}: {}", kFlag, fault.what());
  }
  return arguments;
}

std::string render_chat(const ServedModel& model, std::span<const ChatTurn> turns) {
  Json variables;
  for (const ChatTurn& turn : turns) {
    variables["messages"].push_back({{"role", turn.role}, {"content", turn.content}});
  }
  return fill_template(model.chat_template(), variables, {});
}

std::vector<TokenId> encode_chat(const Tokenizer& tokenizer, std::string_view rendered,
                                 bool add_special_tokens, std::size_t limit) {
  std::vector<TokenId> tokens = tokenizer.encode_up_to(rendered, add_special_tokens, limit + 1);
  const auto bos = tokenizer.bos();
  if (add_special_tokens && tokens.size() >= 2 && tokens[0] == bos && tokens[1] == bos) {
    tokens.erase(tokens.begin());
  }
  return tokens;
}

}  // namespace moesaic
