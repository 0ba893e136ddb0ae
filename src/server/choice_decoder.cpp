#include "server/choice_decoder.h"

#include <utility>

namespace moesaic {

void ChoiceOutput::append(ChoiceOutput later) {
  text += later.text;
  if (!later.prompt_logprobs.empty()) prompt_logprobs = std::move(later.prompt_logprobs);
  tokens.insert(tokens.end(), later.tokens.begin(), later.tokens.end());
  finish = later.finish;
  stop_reason = std::move(later.stop_reason);
}

ChoiceDecoder::ChoiceDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                             const TextOptions& options)
    : decoder_(tokenizer, prompt, options.skip_special_tokens),
      stops_(options.stop_strings, options.include_stop_in_output),
      include_stop_(options.include_stop_in_output),
      main_end_token_(options.main_end_token) {}

ChoiceOutput ChoiceDecoder::decode(RequestUpdate update) {
  ChoiceOutput output{.prompt_logprobs = std::move(update.prompt_logprobs), .finish = update.finish};

  // Token by token, so that the outcome does not depend on how many tokens a step brings.
  for (const SampledToken& sampled : update.tokens) {
    output.tokens.push_back(sampled);
    const bool is_stop_token = update.finish == FinishReason::Stop && &sampled == &update.tokens.back();
    if (is_stop_token && sampled.token != main_end_token_) output.stop_reason = sampled.token;
    if (!is_stop_token || include_stop_) output.text += stops_.push(decoder_.push(sampled.token));
    if (stops_.matched()) break;
  }
  if (update.finish && !stops_.matched()) {
    output.text += stops_.push(decoder_.finish());
    output.text += stops_.finish();
  }
  if (stops_.matched()) {
    output.finish = FinishReason::Stop;
    output.stop_reason = *stops_.matched();
  }
  return output;
}

}  // namespace moesaic
