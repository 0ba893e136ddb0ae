#include "generate/choice_decoder.h"

#include <algorithm>
#include <utility>
#include "core/text.h"

namespace moesaic {
namespace {

// A constrained reply gets none, since a stop at the reasoning's end would leave it without its answer.
std::vector<std::string> stops_at_reasoning_end(std::vector<std::string> stops,
                                                const ChoiceParsers& parsers) {
  if (!parsers.reasoning || parsers.constraint) return {};
  std::erase_if(
      stops, [&](const std::string& stop) { return stop.find(parsers.reasoning_end) == std::string::npos; });
  return stops;
}

}  // namespace

ChoiceDecoder::ChoiceDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                             const TextOptions& options, ChoiceParsers parsers)
    : decoder_(tokenizer, prompt, options.skip_special_tokens, options.kept_tokens),
      parsers_(std::move(parsers)),
      reply_stops_(stops_at_reasoning_end(options.stop_strings, parsers_), options.include_stop_in_output),
      answer_stops_(options.stop_strings, options.include_stop_in_output),
      usage_{.prompt_tokens = prompt.size()},
      // A grammar has no place for a stop token's text.
      keeps_stop_token_(options.include_stop_in_output && !parsers_.constraint),
      main_end_token_(options.main_end_token),
      end_tokens_(options.end_tokens),
      min_tokens_left_(options.min_tokens),
      has_answer_(!parsers_.reasoning) {}

std::vector<ChoiceOutput> ChoiceDecoder::decode(RequestUpdate update) {
  usage_.cached_tokens = update.cached_tokens;
  std::vector<ChoiceOutput> outputs;
  std::size_t next = 0;
  do {
    ChoiceOutput& output = outputs.emplace_back();
    output.prompt_logprobs = std::exchange(update.prompt_logprobs, {});
    if (next < update.tokens.size()) output.token = std::move(update.tokens[next]);
    const bool is_last = update.finish && next + 1 >= update.tokens.size();
    decode_token(is_last ? std::optional(Finish{.reason = *update.finish}) : std::nullopt, output);
  } while (++next < update.tokens.size() && !outputs.back().finish());
  return outputs;
}

// Each stage flushes what it holds back once the choice has an ending, and a stop string gives it one.
void ChoiceDecoder::decode_token(std::optional<Finish> finish, ChoiceOutput& output) {
  std::string text = output.token ? text_of(output.token->token, finish) : "";
  std::optional<Ending> ending;
  if (finish) {
    text += decoder_.finish();
    const bool is_natural = finish->reason == FinishReason::Stop && output.token &&
                            std::ranges::count(end_tokens_, output.token->token) > 0;
    ending = is_natural ? Ending::Natural : Ending::Cut;
  }
  ReasoningSplit split = split_reasoning(text, ending);
  usage_.reasoning_tokens += count_reasoning_tokens(split.reasoning.size());
  answer_start_ += split.lead.size();
  std::string answer = cut_answer(split.answer, ending);
  if (const auto& stop = answer_stops_.matched() ? answer_stops_.matched() : reply_stops_.matched())
    finish = Finish{.reason = FinishReason::Stop, .stop_reason = *stop};

  output.usage = usage_;
  output.raw_text = std::move(split.lead) + answer;
  blocks_.add_text(BlockKind::Reasoning, std::move(split.reasoning), output.events);
  parse_answer(std::move(answer), ending, output.events);
  if (!finish) return;
  // A named call is the whole answer, and its grammar lets it stop only where it is complete.
  const bool is_named = parsers_.tool_choice == ToolChoice::Named;
  blocks_.end_block(output.events, !is_named || finish->reason != FinishReason::Stop);
  finish->chose_tools = blocks_.has_complete_call();
  output.events.emplace_back(std::move(*finish));
}

std::string ChoiceDecoder::text_of(TokenId token, std::optional<Finish>& finish) {
  ++usage_.generated_tokens;
  const bool is_stop_token = finish && finish->reason == FinishReason::Stop;
  if (is_stop_token && token != main_end_token_) finish->stop_reason = token;
  if (is_stop_token && !keeps_stop_token_) return {};

  std::string text = decoder_.push(token);
  const std::size_t start = std::exchange(text_end_, text_end_ + text.size());
  if (min_tokens_left_-- > 0) min_tokens_end_ = text_end_;
  if (!has_answer_) unclassified_tokens_.emplace_back(start, text_end_);
  return text;
}

void ChoiceDecoder::parse_answer(std::string answer, std::optional<Ending> ending,
                                 std::vector<ReplyEvent>& events) {
  if (!parsers_.answer) return blocks_.add_text(BlockKind::Text, std::move(answer), events);
  // A delta does not say whether its text came before or after its calls, so a parser that seeks calls gets
  // one byte at a time. It resumes where it stopped, so the time stays linear.
  const bool seeks_calls =
      parsers_.tool_choice == ToolChoice::Auto || parsers_.tool_choice == ToolChoice::Required;
  const std::size_t stride = seeks_calls ? 1 : answer.size();
  for (std::size_t at = 0; at < answer.size(); at += stride)
    blocks_.add_answer(parsers_.answer->push(std::string_view(answer).substr(at, stride)), events);
  if (ending) blocks_.add_answer(parsers_.answer->finish(*ending), events);
}

ReasoningSplit ChoiceDecoder::split_reasoning(std::string_view text, std::optional<Ending>& ending) {
  if (!parsers_.reasoning) return {.answer = std::string(text)};
  std::string released =
      reply_stops_.push(text, [&](std::size_t, std::size_t end) { return end > min_tokens_end_; });
  if (reply_stops_.matched()) ending = Ending::Cut;
  if (ending) released += reply_stops_.finish();

  ReasoningSplit split = parsers_.reasoning->push(released);
  if (ending) split.append(parsers_.reasoning->finish(*ending));
  return split;
}

std::string ChoiceDecoder::cut_answer(std::string_view text, std::optional<Ending>& ending) {
  if (!has_answer_) {
    const std::string_view words = trim_start(text);
    answer_spaces_ += text.size() - words.size();
    has_answer_ = !words.empty();
    if (has_answer_) unclassified_tokens_.clear();
  }
  if (parsers_.constraint) parsers_.constraint->add(text);
  std::string released =
      answer_stops_.push(text, [&](std::size_t cut, std::size_t end) { return may_stop_answer(cut, end); });
  if (answer_stops_.matched()) ending = Ending::Cut;
  if (ending) released += answer_stops_.finish();
  return released;
}

// `cut` and `end` count from the answer's start.
bool ChoiceDecoder::may_stop_answer(std::size_t cut, std::size_t end) {
  const bool follows_reasoning = answer_start_ > 0;
  if (answer_start_ + end <= min_tokens_end_ || (follows_reasoning && end <= answer_spaces_)) return false;
  return !parsers_.constraint || parsers_.constraint->is_complete_at(cut);
}

// A token counts once the reasoning is known to hold some of its text.
std::size_t ChoiceDecoder::count_reasoning_tokens(std::size_t added_bytes) {
  if (added_bytes == 0) return 0;
  reasoning_bytes_ += added_bytes;
  const std::size_t first = parsers_.reasoning->reasoning_start();
  std::size_t count = 0;
  for (; !unclassified_tokens_.empty(); unclassified_tokens_.pop_front()) {
    const auto [start, end] = unclassified_tokens_.front();
    if (start >= first + reasoning_bytes_) break;
    count += end > first || start == first;
  }
  return count;
}

}  // namespace moesaic
