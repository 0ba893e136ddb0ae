#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "text/parsers/answer_parser.h"
#include "text/parsers/harmony_parser.h"
#include "text/parsers/reasoning_parser.h"
#include "text/parsers/thinking_budget.h"
#include "text/parsers/tools.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// Reasoning says whether a reply opens with reasoning, as far as its prompt tells.
enum class Reasoning {
  None,
  Expected,  // The reply is expected to open the reasoning.
  Open,      // The prompt has opened the reasoning.
};

// Returns the special tokens that mark reasoning or tool calls in any known format. They are part of a
// reply's text even under skip_special_tokens, and with no parser set: give them to Detokenizer.
std::vector<TokenId> marker_tokens(const Tokenizer& tokenizer);

// A ReplyFormat knows how the served model writes reasoning and tool calls. Its methods may be called from
// several threads at once.
class ReplyFormat {
 public:
  // An empty name means no parser; an unknown one is an Error. Harmony applies to a vocabulary that has its
  // tokens, or if either name asks for it. `tokenizer` must outlive this object.
  ReplyFormat(const Tokenizer& tokenizer, std::string_view reasoning_parser, std::string_view tool_parser);

  // A marker in the prompt's last turn decides. Next comes `thinking`, which is the template's argument
  // `enable_thinking` or `thinking`, and last the parser's default. The result is None without a reasoning
  // parser. For a reply that continues a text, pass false for `thinking`. In harmony only the prompt counts.
  Reasoning reasoning(std::span<const TokenId> prompt, std::optional<bool> thinking) const;
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  bool parses_reasoning() const { return reasoning_ != nullptr; }
  bool is_harmony() const { return reasoning_ && reasoning_->name == kHarmonyReasoningParser; }
  // Returns the text that opens the content if the reasoning stays there, and otherwise nothing.
  std::optional<std::string_view> reasoning_in_content(Reasoning reasoning) const;
  // These getters supply ToolUse's fields. reasoning_end() needs a reasoning parser.
  std::string_view reasoning_end() const { return reasoning_->close; }
  std::optional<std::size_t> call_format() const { return call_format_; }

  // Returns the rules by which both a reply's parser and its constraint find the answer. `reasoning` must not
  // be None.
  ReasoningParser::Rules reasoning_rules(Reasoning reasoning, const ToolUse& tool_use,
                                         bool is_constrained) const;
  // Returns a budget of `tokens` for a reply that has those rules. Its `marker_tokens` are left to the
  // caller. With `needs_opener`, a reply that is Expected to reason does so only after an opener, in any
  // format.
  ThinkingBudget thinking_budget(int tokens, Reasoning reasoning, const ToolUse& tool_use,
                                 bool is_constrained, bool needs_opener) const;
  // Required and Named need no tool parser, but they need the grammar of GrammarSpec::for_tools().
  std::unique_ptr<AnswerParser> answer_parser(Reasoning reasoning, const ToolUse& tool_use,
                                              bool is_constrained) const;
  // In harmony, this parser takes the place of the other two. The result is null in any other format, and
  // for a constrained reply that only continues a message's text.
  std::unique_ptr<HarmonyParser> harmony_parser(Reasoning reasoning, const ToolUse& tool_use,
                                                bool is_constrained) const;

 private:
  Reasoning harmony_reasoning(std::span<const TokenId> prompt) const;

  const Tokenizer* tokenizer_;
  const ReasoningFormat* reasoning_ = nullptr;
  std::optional<std::size_t> call_format_;
};

}  // namespace moesaic
