#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/memory/memory_budget.h"
#include "core/token.h"
#include "generate/params.h"
#include "generate/request_memory.h"
#include "text/chat/conversation.h"
#include "text/chat_template.h"
#include "text/parsers/tools.h"

// These types say what a client asks of the generation layer, in any protocol. All text must be UTF-8.
namespace moesaic {

// A text to continue, or its tokens.
struct Prompt {
  std::variant<std::string, std::vector<TokenId>> content;
  std::string field = "prompt";  // Errors call the prompt by this name, such as prompt[2].
};

// The tools that a reply may call. The chat template sees them in Conversation::tools.
struct ToolOptions {
  std::vector<Tool> tools;
  ToolChoice choice = ToolChoice::Auto;
  std::string named;  // ToolChoice::Named calls this tool.
  // If this list is set, only the tools that it names may be called, though the prompt shows them all.
  std::optional<std::vector<std::string>> allowed;
  bool parallel_calls = true;
  // Without streaming, a call's events wait until the call is whole, and a call that breaks off is text.
  bool streams_calls = false;
  // With `parse_only`, a tool parser still finds calls, but the tools never constrain the reply.
  bool parse_only = false;
};

// Says what a protocol calls the parts of a chat, for errors. The views must be of literals.
struct ChatFields {
  std::string_view messages = "messages";
  // Where a protocol's list does not match the conversation's, this holds each message's path, such as
  // input[2].
  std::vector<std::string> of_messages;
  std::string_view reasoning_effort = "reasoning_effort";
};

// A conversation to answer.
struct Chat {
  chat::Conversation conversation;
  ChatOptions options;
  // A request's template replaces the model's, if the operator allows that.
  std::optional<std::string> chat_template;
  ToolOptions tools;
  std::optional<std::string> reasoning_effort;
  std::optional<bool> thinking;     // Anthropic's switch, which wins over the effort if it is off
  bool drops_oldest_turns = false;  // Without this, a conversation that does not fit is refused.
  ChatFields fields;
  bool keeps_prompt_text = false;  // in PreparedPrompt::text
  MemoryLease memory;              // for the conversation and its copies, until it is rendered
};

struct GenerateRequest {
  std::string id;  // The id names the request in the log.
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
  std::variant<std::vector<Prompt>, Chat> input;
  GenerateParams params;
  // Requests of different tenants never share cached prefixes. A hit shows in the time and the usage, and
  // would confirm a guess at another's prompt.
  std::optional<std::size_t> tenant;
  ReplyCost reply_cost;
  MemoryLease memory;  // for the prompts' token ids, until they are prepared
};

}  // namespace moesaic
