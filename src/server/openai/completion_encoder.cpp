#include "server/openai/completion_encoder.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/utf8.h"
#include "server/openai/logprobs.h"

namespace moesaic {

CompletionEncoder::CompletionEncoder(std::shared_ptr<const PreparedRequest> request,
                                     const ReplyOptions& options, const Tokenizer& tokenizer)
    : OpenAiEncoder(std::move(request), options, tokenizer, "text_completion"),
      gathered_(request_->choice_count()) {}

ReplyCost CompletionEncoder::cost(const ReplyOptions& options) {
  constexpr std::size_t kLogprobBytes = 32;
  ReplyCost cost = shared_cost(options, kLogprobBytes);
  if (options.echo && options.logprobs) cost.prompt_token_bytes += (*options.logprobs + 1) * kLogprobBytes;
  cost.repeats_prompt = true;
  return cost;
}

std::size_t CompletionEncoder::gather(std::size_t index, const ChoiceOutput& output, bool is_first) {
  Gathered& gathered = gathered_[index];
  gathered.text += output.raw_text;
  std::size_t bytes = is_first ? gather_prompt(index, output.prompt_logprobs) : 0;
  if (!options_.logprobs) return bytes;
  if (is_first && options_.echo) {
    bytes += add_position(request_->prompt_of(index).tokens.front(), nullptr, nullptr, gathered);
    for (const ScoredToken& scored : output.prompt_logprobs) bytes += add_logprob(scored, gathered);
  }
  return bytes + (output.token ? add_logprob(*output.token, gathered) : 0);
}

// Where tokens share a label, as parts of characters do, the likeliest keeps it: evaluation harnesses take
// the largest value here for the greedy choice.
std::size_t CompletionEncoder::add_logprob(const ScoredToken& scored, Gathered& gathered) const {
  Json alternatives = Json::object();
  for (const TokenLogprob& other : best_alternatives(scored, *options_.logprobs))
    alternatives.emplace(label(other.token), logprob_value(other.logprob));
  alternatives.emplace(label(scored.token), logprob_value(scored.logprob));
  return add_position(scored.token, logprob_value(scored.logprob), alternatives, gathered);
}

std::size_t CompletionEncoder::add_position(TokenId token, const Json& value, const Json& alternatives,
                                            Gathered& gathered) const {
  const std::string name = label(token);
  const std::size_t offset = gathered.offset;
  gathered.offset += utf8::count(name);
  return add_element(gathered.offsets, offset) + add_element(gathered.values, value) +
         add_element(gathered.labels, name) + add_element(gathered.alternatives, alternatives);
}

void CompletionEncoder::take_text(std::size_t index, bool is_first, Json& choice) {
  std::string text = std::exchange(gathered_[index].text, {});
  if (is_first) text.insert(0, request_->prompt_of(index).echo);
  choice["text"] = std::move(text);
}

void CompletionEncoder::take_logprobs(std::size_t index, TextBlocks& json) {
  Gathered& gathered = gathered_[index];
  take_array(json, R"({"text_offset":)", gathered.offsets);
  take_array(json, R"(,"token_logprobs":)", gathered.values);
  take_array(json, R"(,"tokens":)", gathered.labels);
  take_array(json, R"(,"top_logprobs":)", gathered.alternatives);
  json += "}";
}

}  // namespace moesaic
