#include "generate/generation_request.h"

#include <algorithm>

#include "text/grammar/constraint_recipe.h"

namespace moesaic {

std::size_t GenerationRequest::prompt_tokens() const {
  std::size_t count = 0;
  for (const Prompt& prompt : prompts) count += prompt.tokens.size();
  return count;
}

Request GenerationRequest::engine_request(std::size_t choice, const ReplyFormat& format) const {
  const Prompt& prompt = prompt_of(choice);
  Request request = common;
  request.prompt = prompt.tokens;
  request.max_tokens = prompt.max_tokens;
  if (request.seed) *request.seed += choice % samples;
  if (grammar) {
    ConstraintRecipe recipe{grammar_spec, {.end_tokens = common.stop_tokens}};
    ConstraintOptions& options = recipe.options;
    options.end_tokens.insert(options.end_tokens.end(), text.end_tokens.begin(), text.end_tokens.end());
    if (prompt.reasoning != Reasoning::None) {
      const ReasoningParser::Rules rules = format.reasoning_rules(prompt.reasoning, tool_use, true);
      options.reasoning_end = rules.closers[0];
      options.other_reasoning_end = rules.closers[1];
      options.call_starts = rules.call_starts;
      if (rules.needs_opener) options.reasoning_start = rules.openers[0];
    }
    request.constraint = grammar->start(recipe.options);
    request.constraint_recipe = std::make_shared<const ConstraintRecipe>(std::move(recipe));
  }
  return request;
}

ChoiceParsers GenerationRequest::parsers(std::size_t choice, const ReplyFormat& format) const {
  const Reasoning reasoning = prompt_of(choice).reasoning;
  const bool is_constrained = grammar != nullptr;
  ChoiceParsers parsers;
  if (reasoning != Reasoning::None) {
    ReasoningParser::Rules rules = format.reasoning_rules(reasoning, tool_use, is_constrained);
    parsers.reasoning_end = rules.closers[0];
    parsers.reasoning = std::make_unique<ReasoningParser>(std::move(rules));
  }
  if (endpoint == Endpoint::Chat) parsers.answer = format.answer_parser(reasoning, tool_use, is_constrained);
  if (is_constrained) parsers.constraint = std::make_unique<AnswerCheck>(grammar);
  return parsers;
}

float usable_temperature(double temperature) {
  return temperature < 1e-5 ? 0.0F : std::max(static_cast<float>(temperature), 0.01F);
}

}  // namespace moesaic
