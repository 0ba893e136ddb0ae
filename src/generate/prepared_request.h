#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "generate/choice_decoder.h"
#include "generate/request_memory.h"
#include "sched/request.h"
#include "text/grammar/grammar.h"
#include "text/grammar/grammar_spec.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

struct PreparedPrompt {
  std::vector<TokenId> tokens;
  int max_tokens = 0;
  std::string echo;  // The reply is to open with this, which its events leave out.
  std::string text;  // This is what the chat template made, if the request asked to keep it.
  Reasoning reasoning = Reasoning::None;
};

// A request that has been checked, given its defaults and tokenized. Choice i is sample i % samples of prompt
// i / samples.
struct PreparedRequest {
  std::size_t choice_count() const { return prompts.size() * samples; }
  const PreparedPrompt& prompt_of(std::size_t choice) const { return prompts[choice / samples]; }
  // Each prompt counts once.
  std::size_t prompt_tokens() const;

  // In these two, `grammar` is `grammar_spec` compiled, or null if there is none.
  Request engine_request(std::size_t choice, const ReplyFormat& format, const Grammar* grammar) const;
  ChoiceParsers parsers(std::size_t choice, const ReplyFormat& format,
                        std::shared_ptr<const Grammar> grammar) const;

  std::string id;
  std::chrono::steady_clock::time_point arrived;
  std::vector<PreparedPrompt> prompts;
  int samples = 1;
  Request common;  // This is the engine's request, without the prompt, its length limit and the constraint.
  TextOptions text;
  ReplyCost reply_cost;
  std::shared_ptr<const GrammarSpec> grammar_spec;

  // Only a chat has these.
  std::string role;  // of the reply
  std::optional<ToolUse> tool_use;
  bool tools_steer_reply = false;  // See ToolOptions::parse_only.
};

}  // namespace moesaic
