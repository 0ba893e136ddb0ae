#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/json.h"

namespace moesaic::chat {

// A call that the assistant made earlier.
struct Call {
  std::string name;
  std::string arguments_text;    // as the model wrote them, which need not be JSON
  Json arguments;                // null unless that text is a JSON object
  Json fields = Json::object();  // the call as the client laid it out, with its `id`
};

struct Message {
  // How the client gave the content.
  enum class Form { Text, Parts, Null };

  // This joins the parts by newlines.
  std::string text() const {
    std::string joined;
    for (const std::string& part : parts) joined.append(&part == parts.data() ? "" : "\n").append(part);
    return joined;
  }

  std::string role;
  std::vector<std::string> parts;
  Form form = Form::Text;
  std::vector<Call> calls;
  Json fields = Json::object();  // all others, such as `name`, `tool_call_id` and `reasoning`
};

// What a client says, in whichever protocol it came.
struct Conversation {
  std::vector<Message> messages;
  Json tools = Json::array();  // each is {"type": "function", "function": {"name": ...}}
  Json documents = Json::array();
  Json arguments = Json::object();  // the template's own keyword arguments
};

// Something that a conversation says cannot be put into the prompt.
class Unrenderable : public Error {
 public:
  Unrenderable(const std::string& path, std::string_view reason)
      : Error(fmt::format("`{}` cannot be rendered: {}", path, reason)), path_(path) {}

  // This is the field at fault, such as messages[2].content.
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace moesaic::chat
