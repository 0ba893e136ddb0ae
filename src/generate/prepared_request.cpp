#include "generate/prepared_request.h"

#include <utility>

#include "text/grammar/constraint_recipe.h"

namespace moesaic {
namespace {

const ToolUse& tool_use_of(const PreparedRequest& request) {
  static const ToolUse kNoTools;
  return request.tool_use ? *request.tool_use : kNoTools;
}

// The constraint and the parser must agree on where the reasoning ends, so both take these rules.
ReasoningParser::Rules reasoning_rules_of(const PreparedRequest& request, Reasoning reasoning,
                                          const ReplyFormat& format) {
  return format.reasoning_rules(reasoning, tool_use_of(request), request.grammar_spec != nullptr);
}

// Returns null if the reply cannot spend the budget.
std::shared_ptr<const ThinkingBudget> thinking_budget_of(const PreparedRequest& request,
                                                         const PreparedPrompt& prompt,
                                                         const ReplyFormat& format) {
  const std::optional<int> tokens = request.text.thinking_token_budget;
  if (!tokens || *tokens >= prompt.max_tokens) return nullptr;
  // A completion is not expected to reason, but it may open its reasoning unless a grammar holds it.
  const bool is_constrained = request.grammar_spec != nullptr;
  const bool is_free_text = !request.tool_use && !is_constrained;
  const Reasoning reasoning = is_free_text ? format.reasoning(prompt.tokens, true) : prompt.reasoning;
  if (reasoning == Reasoning::None) return nullptr;
  ThinkingBudget budget =
      format.thinking_budget(*tokens, reasoning, tool_use_of(request), is_constrained, is_free_text);
  budget.marker_tokens.assign(request.text.kept_tokens.begin(), request.text.kept_tokens.end());
  return std::make_shared<const ThinkingBudget>(std::move(budget));
}

}  // namespace

std::size_t PreparedRequest::prompt_tokens() const {
  std::size_t count = 0;
  for (const PreparedPrompt& prompt : prompts) count += prompt.tokens.size();
  return count;
}

Request PreparedRequest::engine_request(std::size_t choice, const ReplyFormat& format,
                                        const Grammar* grammar) const {
  const PreparedPrompt& prompt = prompt_of(choice);
  Request request = common;
  request.prompt = prompt.tokens;
  request.max_tokens = prompt.max_tokens;
  if (request.seed) *request.seed += choice % samples;
  request.thinking_budget = thinking_budget_of(*this, prompt, format);
  if (request.thinking_budget)
    request.forcer = request.thinking_budget->start(format.tokenizer(), prompt.tokens);
  if (grammar == nullptr) return request;

  ConstraintRecipe recipe{grammar_spec, {.end_tokens = common.stop_tokens}};
  ConstraintOptions& options = recipe.options;
  options.end_tokens.insert(options.end_tokens.end(), text.end_tokens.begin(), text.end_tokens.end());
  if (prompt.reasoning != Reasoning::None) {
    const ReasoningParser::Rules rules = reasoning_rules_of(*this, prompt.reasoning, format);
    options.reasoning_end = rules.closers[0];
    options.other_reasoning_end = rules.closers[1];
    options.call_starts = rules.call_starts;
    if (rules.needs_opener) options.reasoning_start = rules.openers[0];
  }
  request.constraint = grammar->start(recipe.options);
  request.constraint_recipe = std::make_shared<const ConstraintRecipe>(std::move(recipe));
  return request;
}

ChoiceParsers PreparedRequest::parsers(std::size_t choice, const ReplyFormat& format,
                                       std::shared_ptr<const Grammar> grammar) const {
  const Reasoning reasoning = prompt_of(choice).reasoning;
  ChoiceParsers parsers;
  if (tool_use) {
    parsers.harmony = format.harmony_parser(reasoning, *tool_use, grammar != nullptr);
    if (!parsers.harmony) parsers.answer = format.answer_parser(reasoning, *tool_use, grammar != nullptr);
    parsers.tool_choice = tool_use->choice;
    parsers.short_call_ids = tool_use->format && kCallFormats[*tool_use->format].has_short_ids;
  }
  if (reasoning != Reasoning::None && !parsers.harmony) {
    ReasoningParser::Rules rules = reasoning_rules_of(*this, reasoning, format);
    parsers.reasoning_as_text = format.reasoning_in_content(reasoning);
    parsers.reasoning_end = rules.closers[0];
    parsers.reasoning = std::make_unique<ReasoningParser>(std::move(rules));
  }
  if (grammar) parsers.constraint = std::make_unique<AnswerCheck>(std::move(grammar));
  return parsers;
}

}  // namespace moesaic
