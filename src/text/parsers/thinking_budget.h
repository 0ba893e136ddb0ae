#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/token_constraint.h"
#include "text/parsers/reasoning_parser.h"
#include "text/parsers/tools.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// An unconstrained reply in harmony is read message by message, since any of them may be reasoning.
struct HarmonyBudget {
  ToolUse tool_use;
  bool is_open = false;  // The prompt has opened a message of reasoning.
};

// A ThinkingBudget limits the reasoning of one reply. It holds everything but the tokenizer and the prompt
// that is needed to enforce that, so it can go to another node.
struct ThinkingBudget {
  // Returns a forcer that reads the reply with the same parsers as its decoder. Once the budget is spent, it
  // forces a closer at the first place that is not within a character, a marker or a tool call. `tokenizer`
  // must outlive it.
  std::shared_ptr<TokenForcer> start(const Tokenizer& tokenizer, std::span<const TokenId> prompt) const;

  int tokens = 0;
  // The first closer ends the reasoning. Each later one is for a reply that then starts to reason again.
  std::vector<std::vector<TokenId>> closers;
  std::vector<TokenId> marker_tokens;  // Other special tokens add no text.
  ReasoningParser::Rules rules;
  std::optional<HarmonyBudget> harmony;  // This takes the place of `rules`.
};

}  // namespace moesaic
