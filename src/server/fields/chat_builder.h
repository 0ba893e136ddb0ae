#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/json_view.h"
#include "generate/request.h"

namespace moesaic {

inline constexpr std::string_view kTextOnly =
    "only the text model is served, so a message takes no image, audio or video";

// Reads `chat_template_kwargs`, and charges the chat for the copies that it makes of `body`.
Chat start_chat(const JsonView& body);

// Reads the words that OpenAI's APIs take for `tool_choice`. An object counts as Named.
ToolChoice read_tool_choice(const JsonView& choice);
// Reads the `mode` of a choice of allowed tools.
ToolChoice read_allowed_tools_mode(const JsonView& mode);
// Reads the name of a tool, which must not be empty.
const std::string& read_tool_name(const JsonView& name);

// Builds the Chat that /v1/chat/completions would for the same conversation, from the blocks or items of
// another protocol. So the prompt is the same in all of them.
class ChatBuilder {
 public:
  struct Function {
    std::string name;
    std::optional<std::string> description;
    JsonView parameters;  // This schema may be absent.
    std::optional<bool> strict;
  };

  // `fields` has the protocol's names.
  ChatBuilder(const JsonView& body, ChatFields fields);

  Chat& chat() { return chat_; }
  // Returns null if there is no message yet.
  const chat::Message* last_message() const;

  // The functions after this one add to the message that it starts. `path` names the message in errors.
  void start_message(std::string role, std::string path);
  void start_tool_result(const std::string& call_id, std::string path);
  void add_text(std::string text);
  // The next text goes on from the message's last, with nothing between them.
  void resume_text() { resumes_text_ = true; }
  void add_reasoning(std::string_view text);
  void add_call(const std::string& id, std::string name, std::string arguments);
  // Has the reply go on from the text of the last message, if that is the assistant's and has no calls.
  void continue_last_message();

  // A function replaces an earlier one of the same name.
  void add_tool(Function function);
  bool has_tool(const std::string& name) const { return tool_places_.contains(name); }
  void remove_tools(const std::set<std::string>& names);

 private:
  Chat chat_;
  bool resumes_text_ = false;
  std::map<std::string, std::size_t> tool_places_;
};

}  // namespace moesaic
