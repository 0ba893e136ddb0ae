#include "server/choice_decoder.h"

#include <utility>

namespace moesaic {

void ChoiceOutput::append(ChoiceOutput later) {
  text += later.text;
  if (later.parts) {
    if (!parts) parts.emplace();
    parts->append(std::move(*later.parts));
  }
  if (!later.prompt_logprobs.empty()) prompt_logprobs = std::move(later.prompt_logprobs);
  tokens.insert(tokens.end(), later.tokens.begin(), later.tokens.end());
  cached_tokens = later.cached_tokens;
  finish = later.finish;
  stop_reason = std::move(later.stop_reason);
}

ChoiceDecoder::ChoiceDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                             const TextOptions& options, std::unique_ptr<ReplyParser> parser)
    : decoder_(tokenizer, prompt, options.skip_special_tokens, options.kept_tokens),
      stops_(options.stop_strings, options.include_stop_in_output),
      parser_(std::move(parser)),
      shielded_tokens_(options.min_tokens),
      include_stop_(options.include_stop_in_output),
      main_end_token_(options.main_end_token) {
  if (shielded_tokens_ > 0) gate_.emplace(options.stop_strings);
}

std::vector<ChoiceOutput> ChoiceDecoder::decode_each(RequestUpdate update) {
  std::vector<ChoiceOutput> outputs;
  std::size_t next = 0;
  do {
    ChoiceOutput& output = outputs.emplace_back();
    output.prompt_logprobs = std::exchange(update.prompt_logprobs, {});
    output.cached_tokens = update.cached_tokens;
    if (next + 1 >= update.tokens.size()) output.finish = update.finish;
    if (next < update.tokens.size()) add_token(update.tokens[next], output);
    settle(output);
  } while (++next < update.tokens.size() && !outputs.back().finish);
  return outputs;
}

ChoiceOutput ChoiceDecoder::decode(RequestUpdate update) {
  ChoiceOutput joined;
  for (ChoiceOutput& output : decode_each(std::move(update))) joined.append(std::move(output));
  return joined;
}

void ChoiceDecoder::add_token(const SampledToken& sampled, ChoiceOutput& output) {
  output.tokens.push_back(sampled);
  const bool is_stop_token = output.finish == FinishReason::Stop;
  if (is_stop_token && sampled.token != main_end_token_) output.stop_reason = sampled.token;
  if (!is_stop_token || include_stop_) output.text = cut_at_stop(decoder_.push(sampled.token));
}

std::string ChoiceDecoder::cut_at_stop(std::string_view text) {
  if (!gate_) return stops_.push(text);
  std::string passed = gate_->pass(text);
  if (--shielded_tokens_ > 0) return passed;
  passed += stops_.push(gate_->release());
  gate_.reset();
  return passed;
}

// Notes a stop string, flushes what is held back if the choice ends, and parses the text.
void ChoiceDecoder::settle(ChoiceOutput& output) {
  if (output.finish && !stops_.matched()) {
    if (gate_) output.text += gate_->release();
    output.text += stops_.push(decoder_.finish());
    output.text += stops_.finish();
  }
  if (stops_.matched()) {
    output.finish = FinishReason::Stop;
    output.stop_reason = *stops_.matched();
  }
  if (!parser_) return;
  output.parts = parser_->push(output.text);
  if (output.finish) output.parts->append(parser_->finish());
}

}  // namespace moesaic
