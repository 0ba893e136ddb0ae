#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>

namespace moesaic {

// Says what a grammar holds of the calls under `tool_choice: auto`, whether or not a tool is strict.
enum class ToolStrictLevel {
  Auto,       // nothing
  Function,   // their markup and names
  Parameter,  // their arguments too
};

// Each field is the flag of the same name, unless it says otherwise.
struct GeneratorOptions {
  std::optional<std::string> reasoning_parser;
  std::optional<std::string> tool_call_parser;
  bool enable_auto_tool_choice = false;
  ToolStrictLevel tool_strict_level = ToolStrictLevel::Auto;
  bool exclude_tools_when_tool_choice_none = false;
  std::optional<std::string> default_chat_template_kwargs;  // a JSON object
  std::map<std::string, std::string> reasoning_effort_map;
  std::optional<std::string> anthropic_disabled_thinking_effort;  // unset: "auto"
  bool trust_request_chat_template = false;
  bool parse_control_tokens = false;
  std::string response_role = "assistant";
  int max_logprobs = 20;  // 0 to kMaxTopLogprobs

  // The library and `moesaic chat` have no queue limit, since run_batch() paces their requests.
  bool bounds_queue = true;
  std::optional<std::size_t> max_num_queued_reqs;
  std::optional<std::size_t> max_num_queued_tokens;

  bool log_outcomes = true;        // Each request logs a line as it ends. No flag sets this.
  bool log_requests = false;       // --enable-log-requests: each request's prompt and settings
  std::optional<int> max_log_len;  // in characters of a logged prompt
};

}  // namespace moesaic
