#include "generate/prepared_request.h"

#include <utility>

#include "text/grammar/constraint_recipe.h"

namespace moesaic {
namespace {

// The constraint and the parser must agree on where the reasoning ends, so both take these rules.
ReasoningParser::Rules reasoning_rules_of(const PreparedRequest& request, Reasoning reasoning,
                                          const ReplyFormat& format) {
  static const ToolUse kNoTools;
  return format.reasoning_rules(reasoning, request.tool_use ? *request.tool_use : kNoTools,
                                request.grammar_spec != nullptr);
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
