#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/json.h"

namespace moesaic::chat {

// A Call is a tool call that the assistant made earlier.
struct Call {
  std::string name;
  std::string arguments_text;    // This is what the model wrote, which need not be JSON.
  Json arguments;                // The arguments are null unless `arguments_text` is a JSON object.
  Json fields = Json::object();  // This is the call as the client sent it, with its `id`.
};

struct Message {
  // Form records how the client gave the content.
  enum class Form { Text, Parts, Null };

  // Returns the parts, joined by newlines.
  std::string text() const {
    std::string joined;
    for (const std::string& part : parts) joined.append(&part == parts.data() ? "" : "\n").append(part);
    return joined;
  }

  std::string role;
  std::vector<std::string> parts;
  Form form = Form::Text;
  std::vector<Call> calls;
  // This holds the other fields, such as `name`, `tool_call_id` and `reasoning`.
  Json fields = Json::object();
};

// A Conversation is the input of a chat request, independent of the API that it came through.
struct Conversation {
  std::vector<Message> messages;
  Json tools = Json::array();  // Each is {"type": "function", "function": {"name": ...}}.
  Json documents = Json::array();
  Json arguments = Json::object();  // This holds the request's chat_template_kwargs.
};

// This error means that some part of a conversation cannot be put into the prompt.
class Unrenderable : public Error {
 public:
  Unrenderable(const std::string& path, std::string_view reason)
      : Error(fmt::format("`{}` cannot be rendered: {}", path, reason)), path_(path), reason_(reason) {}

  // Returns the field at fault, such as messages[2].content.
  const std::string& path() const { return path_; }
  const std::string& reason() const { return reason_; }

 private:
  std::string path_;
  std::string reason_;
};

}  // namespace moesaic::chat
