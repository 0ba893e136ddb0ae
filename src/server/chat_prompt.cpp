#include "server/chat_prompt.h"

#include <nlohmann/json.hpp>

#include "server/api_error.h"

namespace moesaic {
namespace {

std::string read_content(const Field& content) {
  if (!content || content.is_string()) return content.string().value_or("");
  if (!content.is_array()) content.reject("must be a string or an array of text parts");
  std::string text;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const Field part = content.at(i);
    if (!part.is_string() && part["type"].string() != "text") {
      part["type"].reject("must be \"text\": the model takes no other input");
    }
    if (i > 0) text += '\n';
    text += *(part.is_string() ? part : part["text"]).required().string();
  }
  return text;
}

void check_function(const Field& tool_or_call) {
  if (tool_or_call["type"].string().value_or("function") != "function") {
    tool_or_call["type"].reject("must be \"function\"");
  }
  tool_or_call["function"].required()["name"].required().string();
}

// The API carries a call's arguments as a string, and templates expect an object.
Json read_tool_call(const Field& call) {
  check_function(call);
  Json result = call.json();
  const Field arguments = call["function"]["arguments"];
  if (arguments && !arguments.is_string()) return result;

  const std::string text = arguments.string().value_or("");
  try {
    result["function"]["arguments"] = text.empty() ? Json::object() : Field::parse(text, "its text").json();
  } catch (const ApiError& fault) {
    arguments.reject(fmt::format("is not usable: {}", fault.what()));
  }
  return result;
}

Json read_message(const Field& message) {
  Json result = {{"role", *message["role"].required().string()},
                 {"content", read_content(message["content"])}};

  const Field calls = message["tool_calls"];
  for (std::size_t i = 0; i < calls.size(); ++i) result["tool_calls"].push_back(read_tool_call(calls.at(i)));

  if (const auto reasoning = message[message["reasoning"] ? "reasoning" : "reasoning_content"].string()) {
    result["reasoning"] = *reasoning;
    result["reasoning_content"] = *reasoning;
  }
  // Templates test for keys, so those that are null or hold no calls stay out.
  for (const auto& [key, value] : message.json().items()) {
    if (!value.is_null() && key != "tool_calls" && !result.contains(key)) result[key] = value;
  }
  return result;
}

Json read_variables(const Field& request) {
  Json variables = Json::object();

  const Field messages = request["messages"].required();
  if (messages.size() == 0) messages.reject("must not be empty");
  for (std::size_t i = 0; i < messages.size(); ++i) {
    variables["messages"].push_back(read_message(messages.at(i)));
  }

  const Field tools = request["tools"];
  for (std::size_t i = 0; i < tools.size(); ++i) check_function(tools.at(i));
  if (tools.size() > 0) variables["tools"] = tools.json();

  if (const Field documents = request["documents"]; documents.size() > 0) {
    variables["documents"] = documents.json();
  }
  if (const auto effort = request["reasoning_effort"].string()) {
    variables["reasoning_effort"] = *effort;
    variables["enable_thinking"] = *effort != "none";
  }

  const Field kwargs = request["chat_template_kwargs"];
  for (const std::string& key : kwargs.keys()) {
    if (key == "messages" || key == "chat_template") kwargs[key].reject("may not be set here");
    if (key != "add_generation_prompt" && key != "continue_final_message") {
      variables[key] = kwargs[key].json();
    }
  }
  return variables;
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

std::string render(const ServedModel& model, const Json& variables, const ChatOptions& options) {
  try {
    if (!model.chat_template()) fail("the model has no chat template; give one with --chat-template");
    return model.chat_template()->render(variables, options);
  } catch (const Error& fault) {
    throw ApiError(400, fmt::format("`messages` cannot be rendered: {}", fault.what()), "messages");
  }
}

}  // namespace

std::string render_chat(const ServedModel& model, const Field& request) {
  if (const Field own = request["chat_template"]) {
    own.reject("may not come with a request; use --chat-template");
  }
  return render(model, read_variables(request), read_options(request));
}

std::string render_chat(const ServedModel& model, std::span<const ChatTurn> turns) {
  Json variables;
  for (const ChatTurn& turn : turns) {
    variables["messages"].push_back({{"role", turn.role}, {"content", turn.content}});
  }
  return render(model, variables, {});
}

std::vector<TokenId> encode_chat(const Tokenizer& tokenizer, std::string_view rendered,
                                 bool add_special_tokens) {
  std::vector<TokenId> tokens = tokenizer.encode(rendered, add_special_tokens);
  const auto bos = tokenizer.bos();
  if (add_special_tokens && tokens.size() >= 2 && tokens[0] == bos && tokens[1] == bos) {
    tokens.erase(tokens.begin());
  }
  return tokens;
}

}  // namespace moesaic
