#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "generate/choice_decoder.h"
#include "sched/request.h"
#include "text/grammar/grammar_compiler.h"
#include "text/parsers/reply_format.h"

namespace moesaic {

enum class Endpoint { Completions, Chat };

struct Prompt {
  std::vector<TokenId> tokens;
  int max_tokens = 0;
  std::string echo;  // what the reply is to open with: the prompt's text, or in chat the last message's
  std::string text;  // only for `return_prompt_text`: what the chat template made
  Reasoning reasoning = Reasoning::None;
};

// What the reply holds beside the text, and how it is sent.
struct ReplyOptions {
  std::optional<int> logprobs;  // these two count the alternatives to each token
  std::optional<int> prompt_logprobs;
  bool echo = false;
  bool token_ids = false;
  bool tokens_as_ids = false;
  bool cached_tokens = false;
  bool reasoning_tokens = false;
  bool stream = false;
  std::size_t stream_interval = 1;  // tokens in an event, but for a choice's first and last
  bool prompt_text = false;
  bool final_usage = false;
  bool continuous_usage = false;
  bool reasoning = true;
  std::string role;
};

// A request to /v1/completions or /v1/chat/completions, checked and tokenized. Choice i is sample
// i % samples of prompt i / samples.
struct GenerationRequest {
  Endpoint endpoint = Endpoint::Completions;
  std::string id;
  std::chrono::steady_clock::time_point arrived;
  std::vector<Prompt> prompts;
  int samples = 1;
  Request common;  // the engine's request, but for the prompt, its length limit and the constraint
  TextOptions text;
  ReplyOptions reply;
  ToolUse tool_use;

  std::shared_ptr<const GrammarSpec> grammar_spec;
  std::shared_ptr<const Grammar> grammar;  // compiled apart, since that can take seconds

  std::size_t choice_count() const { return prompts.size() * samples; }
  const Prompt& prompt_of(std::size_t choice) const { return prompts[choice / samples]; }
  std::size_t prompt_tokens() const;  // each prompt counts once
  Request engine_request(std::size_t choice, const ReplyFormat& format) const;
  ChoiceParsers parsers(std::size_t choice, const ReplyFormat& format) const;
};

// Applies vLLM's rule: below 1e-5 is greedy, and anything else is at least 0.01.
float usable_temperature(double temperature);

}  // namespace moesaic
