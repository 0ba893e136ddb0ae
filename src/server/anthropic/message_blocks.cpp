#include "server/anthropic/message_blocks.h"

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/fields/chat_builder.h"
#include "server/fields/unread_fields.h"

namespace moesaic {
namespace {

constexpr UnsupportedField kUnsupportedMessagesFields[] = {
    // A request in a thread has only the conversation's new messages.
    {"thread", "[]"},
    {"compaction", "[]"},
    {"resumption", R"([{"type": "disabled"}])"},
    {"mcp_servers", "[[]]"},
    {"container", "[]"},
    // These belong to chats, and a client that sends them would not get what it expects.
    {"n", "[1]"},
    {"stop", "[[]]"},
    {"response_format", "[]"},
};

// Returns the value as Python's json.dumps() and most models write it, for templates that print arguments as
// they are given.
std::string spaced_json(const JsonView& value) {
  std::string spaced;
  bool in_string = false;
  bool escaped = false;
  for (const char byte : value.text()) {
    spaced += byte;
    if (!in_string && (byte == ',' || byte == ':')) spaced += ' ';
    if (byte == '"' && !escaped) in_string = !in_string;
    escaped = byte == '\\' && !escaped;
  }
  return spaced;
}

// Calls `read` with each block of `content` and its type. A string is one block, of the type "text".
template <typename Read>
void for_each_block(const JsonView& content, Read read) {
  if (content.is_string()) return read(content, "text");
  if (content && !content.is_array()) content.reject("must be a string or an array of content blocks");
  for (std::size_t i = 0; i < content.size(); ++i) {
    const JsonView block = content.at(i);
    read(block, block["type"].required_string());
  }
}

std::string text_of_block(const JsonView& block, std::string_view type) {
  if (type == "text") return (block.is_string() ? block : block["text"]).required_string();
  // Every tool is in the prompt from the start, so a search for tools only has to name them.
  if (type == "tool_reference") return block["tool_name"].required_string();
  if (type == "document" && block["source"]["type"].is_one_of(R"(["text"])")) {
    std::string text;
    for (const char* key : {"title", "context"}) {
      if (block[key]) (text += block[key].required_string()) += '\n';
    }
    return text + block["source"]["data"].required_string();
  }
  if (type == "search_result") {
    std::string text = block["title"].required_string() + '\n' + block["source"].required_string();
    const JsonView parts = block["content"].required();
    for (std::size_t i = 0; i < parts.size(); ++i) (text += '\n') += parts.at(i)["text"].required_string();
    return text;
  }
  if (type == "image") block["type"].reject(fmt::format("is \"image\": {}", kTextOnly));
  if (type == "document")
    block["source"]["type"].reject(R"(must be "text": a document is read only as plain text)");
  block["type"].reject(fmt::format("is \"{:.100}\", which is not supported here", type));
}

void add_anthropic_tool(const JsonView& tool, ChatBuilder& builder) {
  if (const std::string type = tool["type"].string().value_or("custom"); type != "custom") {
    tool["type"].reject(fmt::format(
        "is \"{:.100}\", one of Anthropic's own tools: only tools with an `input_schema` are supported",
        type));
  }
  std::optional<std::string> description = tool["description"].string();
  if (const JsonView examples = tool["input_examples"]; examples.size() > 0)
    description = (description ? *description + "\n\n" : "") + "Example inputs: " + spaced_json(examples);
  builder.add_tool({read_tool_name(tool["name"]), std::move(description), tool["input_schema"].required(),
                    tool["strict"].boolean()});
}

using ToolNames = std::set<std::string>;

// A chat template takes one list of tools, so it gets those that remain at the end of the conversation.
void change_tools(const JsonView& change, bool removes, ChatBuilder& builder, ToolNames& removed) {
  const bool defines = !removes && change["type"].is_one_of(R"(["tool_definition"])");
  if (defines) add_anthropic_tool(change["definition"].required(), builder);
  const JsonView name = (defines ? change["definition"] : change)["name"];
  if (!builder.has_tool(name.required_string())) name.reject("names a tool that has not been defined");
  if (removes) {
    removed.insert(name.required_string());
  } else {
    removed.erase(name.required_string());
  }
}

// The text of a message that has been cleared is left out, but its changes to the tools hold.
void add_system_blocks(const JsonView& content, const std::string& path, bool is_cleared,
                       ChatBuilder& builder, ToolNames& removed) {
  bool has_message = false;
  for_each_block(content, [&](const JsonView& block, std::string_view type) {
    if (type == "tool_addition" || type == "tool_removal")
      return change_tools(block["tool"].required(), type == "tool_removal", builder, removed);
    std::string text = text_of_block(block, type);
    // Claude Code sends this line for Anthropic's servers. Its hash would defeat the prefix cache.
    if (text.starts_with("x-anthropic-billing-header"))
      text.erase(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (text.empty() || is_cleared) return;
    if (!std::exchange(has_message, true)) builder.start_message("system", path);
    builder.add_text(std::move(text));
  });
}

void add_system_message(const JsonView& message, bool precedes_user, ChatBuilder& builder,
                        ToolNames& removed) {
  const std::string clear_at = message["clear_at"].string().value_or("never");
  if (clear_at != "never" && clear_at != "next_user_message")
    message["clear_at"].reject(R"(must be "never" or "next_user_message")");
  if (auto effort = message["output_config"]["effort"].string()) {
    builder.chat().reasoning_effort = std::move(effort);
  } else {
    message["content"].required();
  }
  add_system_blocks(message["content"], message.path(), precedes_user && clear_at != "never", builder,
                    removed);
}

// Chat templates have no mark for a failed call, so its result says so in words.
void add_tool_result(const JsonView& result, ChatBuilder& builder) {
  builder.start_tool_result(result["tool_use_id"].required_string(), result.path());
  bool lacks_mark = result["is_error"].boolean().value_or(false);
  for_each_block(result["content"], [&](const JsonView& block, std::string_view type) {
    const std::string text = text_of_block(block, type);
    builder.add_text(std::exchange(lacks_mark, false) && !text.starts_with("Error") ? "Error: " + text
                                                                                    : text);
  });
  if (lacks_mark) builder.add_text("Error");
}

// Results come first, since templates expect them straight after their calls.
void add_user_blocks(const JsonView& message, ChatBuilder& builder) {
  std::vector<std::string> texts;
  bool has_results = false;
  for_each_block(message["content"].required(), [&](const JsonView& block, std::string_view type) {
    if (type != "tool_result") return texts.push_back(text_of_block(block, type));
    add_tool_result(block, builder);
    has_results = true;
  });
  if (has_results && texts.empty()) return;
  builder.start_message("user", message.path());
  for (std::string& text : texts) builder.add_text(std::move(text));
}

// The assistant's messages in a row are one turn, as a prefill and the reply that continued it are.
void add_assistant_blocks(const JsonView& message, ChatBuilder& builder) {
  if (const chat::Message* const last = builder.last_message(); last && last->role == "assistant") {
    builder.resume_text();
  } else {
    builder.start_message("assistant", message.path());
  }
  for_each_block(message["content"].required(), [&](const JsonView& block, std::string_view type) {
    if (type == "thinking") {
      builder.add_reasoning(block["thinking"].required_string());
    } else if (type == "tool_use") {
      const JsonView input = block["input"].required();
      if (!input.is_object()) input.reject("must be an object");
      builder.add_call(block["id"].required_string(), read_tool_name(block["name"]), spaced_json(input));
    } else if (type != "redacted_thinking") {  // Only Anthropic can read such a block.
      builder.add_text(text_of_block(block, type));
    }
  });
}

void add_anthropic_messages(const JsonView& body, ChatBuilder& builder) {
  const JsonView messages = body["messages"].required();
  if (messages.size() == 0) messages.reject("must not be empty");
  std::size_t last_user = messages.size() - 1;
  while (last_user > 0 && messages.at(last_user)["role"].required_string() != "user") --last_user;

  ToolNames removed;
  add_system_blocks(body["system"], "system", false, builder, removed);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const JsonView message = messages.at(i);
    const std::string& role = message["role"].required_string();
    if (role == "user") {
      add_user_blocks(message, builder);
    } else if (role == "system") {
      add_system_message(message, i < last_user, builder, removed);
    } else if (role != "assistant") {
      message["role"].reject(R"(must be "user", "assistant" or "system")");
    } else if (i + 1 < messages.size() || !message["content"].is_one_of(R"(["", []])")) {
      add_assistant_blocks(message, builder);
    }
  }
  builder.continue_last_message();
  builder.remove_tools(removed);
}

void read_anthropic_tool_choice(const JsonView& choice, ToolOptions& options) {
  if (!choice) return;
  options.parallel_calls = !choice["disable_parallel_tool_use"].boolean().value_or(false);
  const std::string& type = choice["type"].required_string();
  if (type == "any") {
    options.choice = ToolChoice::Required;
  } else if (type == "none") {
    options.choice = ToolChoice::None;
  } else if (type == "tool") {
    options.choice = ToolChoice::Named;
    options.named = read_tool_name(choice["name"]);
  } else if (type != "auto") {
    choice["type"].reject(R"(must be "auto", "any", "tool" or "none")");
  }
}

// As in vLLM, "between_tools" turns thinking off, since a chat template has only one switch.
std::optional<bool> read_thinking_switch(const JsonView& thinking) {
  const std::string type = thinking ? thinking["type"].required_string() : "adaptive";
  if (type == "adaptive") return std::nullopt;
  if (type != "enabled" && type != "disabled" && type != "between_tools")
    thinking["type"].reject(R"(must be "enabled", "disabled", "adaptive" or "between_tools")");
  return type == "enabled";
}

}  // namespace

Chat read_anthropic_chat(const JsonView& body) {
  reject_unsupported_fields(body, kUnsupportedMessagesFields);
  ChatBuilder builder(body, {.reasoning_effort = "output_config.effort"});
  const JsonView tools = body["tools"];
  for (std::size_t i = 0; i < tools.size(); ++i) add_anthropic_tool(tools.at(i), builder);
  Chat& chat = builder.chat();
  chat.reasoning_effort = body["output_config"]["effort"].string();
  add_anthropic_messages(body, builder);
  read_anthropic_tool_choice(body["tool_choice"], chat.tools);
  chat.thinking = read_thinking_switch(body["thinking"]);
  return std::move(chat);
}

}  // namespace moesaic
