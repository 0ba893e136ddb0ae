#include "server/generation_request.h"

#include <algorithm>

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
    request.constraint = grammar->start(
        prompt.reasons ? constraint_options : ConstraintOptions{.end_tokens = constraint_options.end_tokens});
  }
  return request;
}

float usable_temperature(double temperature) {
  return temperature < 1e-5 ? 0.0F : std::max(static_cast<float>(temperature), 0.01F);
}

}  // namespace moesaic
