#include "generate/request_log.h"

#include <limits>

#include "core/log.h"

namespace moesaic {

void log_request(const GenerationRequest& request, const Tokenizer& tokenizer,
                 std::optional<int> max_characters) {
  const SamplingParams& sampling = request.common.sampling;
  for (const Prompt& prompt : request.prompts) {
    const std::string text = fmt::format("{:.{}}", tokenizer.decode(prompt.tokens, false),
                                         max_characters.value_or(std::numeric_limits<int>::max()));
    log::info(
        "Received request {:?}: prompt {:?}, n {}, temperature {}, top_p {}, top_k {}, min_p {}, "
        "max_tokens {}",
        request.id, text, request.samples, sampling.temperature, sampling.top_p, sampling.top_k,
        sampling.min_p, prompt.max_tokens);
  }
}

}  // namespace moesaic
