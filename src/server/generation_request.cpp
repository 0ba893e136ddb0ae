#include "server/generation_request.h"

#include <algorithm>

#include "text/grammar/constraint_recipe.h"

namespace moesaic {

std::size_t GenerationRequest::prompt_tokens() const {
  std::size_t count = 0;
  for (const Prompt& prompt : prompts) count += prompt.tokens.size();
  return count;
}

Request GenerationRequest::engine_request(std::size_t choice) const {
  const Prompt& prompt = prompt_of(choice);
  Request request = common;
  request.prompt = prompt.tokens;
  request.max_tokens = prompt.max_tokens;
  if (request.seed) *request.seed += choice % samples;
  if (grammar) {
    ConstraintRecipe recipe{grammar_spec, constraint_options};
    if (!prompt.reasons) recipe.options.reasoning_end.clear();
    request.constraint = grammar->start(recipe.options);
    request.constraint_recipe = std::make_shared<const ConstraintRecipe>(std::move(recipe));
  }
  return request;
}

float usable_temperature(double temperature) {
  return temperature < 1e-5 ? 0.0F : std::max(static_cast<float>(temperature), 0.01F);
}

}  // namespace moesaic
