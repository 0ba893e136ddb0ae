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
  std::string echo;  // The reply opens with the echo, which its events leave out.
  std::string text;  // the rendered chat, if the request asked to keep it
  Reasoning reasoning = Reasoning::None;
};

// A request that has been checked, given its defaults and tokenized. Choice i is sample i % samples of prompt
// i / samples.
struct PreparedRequest {
  std::size_t choice_count() const { return prompts.size() * samples; }
  const PreparedPrompt& prompt_of(std::size_t choice) const { return prompts[choice / samples]; }
  // Counts each prompt once, however many samples it has.
  std::size_t prompt_tokens() const;

  // `grammar` is the compiled `grammar_spec`, or null if the request has none.
  Request engine_request(std::size_t choice, const ReplyFormat& format, const Grammar* grammar) const;
  ChoiceParsers parsers(std::size_t choice, const ReplyFormat& format,
                        std::shared_ptr<const Grammar> grammar) const;

  std::string id;
  std::chrono::steady_clock::time_point arrived;
  std::vector<PreparedPrompt> prompts;
  int samples = 1;
  // All choices start from this engine request, which lacks the prompt, its length limit, the constraint and
  // the thinking budget.
  Request common;
  TextOptions text;
  ReplyCost reply_cost;
  std::shared_ptr<const GrammarSpec> grammar_spec;

  // Only a chat has a role and a tool use.
  std::string role;  // of the reply
  std::optional<ToolUse> tool_use;
};

}  // namespace moesaic
