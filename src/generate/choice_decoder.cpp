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
      blocks_(parsers_.short_call_ids),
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
  if (parsers_.harmony) {
    decode_harmony(text, ending, output);
  } else {
    decode_text(text, ending, output);
  }
  if (const auto& stop = answer_stops_.matched() ? answer_stops_.matched() : reply_stops_.matched())
    finish = Finish{.reason = FinishReason::Stop, .stop_reason = *stop};

  output.usage = usage_;
  if (!finish) return;
  // A named call is the whole answer, and its grammar lets it stop only where it is complete.
  const bool is_named = parsers_.tool_choice == ToolChoice::Named;
  blocks_.end_block(output.events, !is_named || finish->reason != FinishReason::Stop);
  finish->chose_tools = !is_named && blocks_.has_complete_call();
  output.events.emplace_back(std::move(*finish));
}

std::string ChoiceDecoder::text_of(TokenId token, std::optional<Finish>& finish) {
  ++usage_.generated_tokens;
  const bool is_stop_token = finish && finish->reason == FinishReason::Stop;
  if (is_stop_token && token != main_end_token_) finish->stop_reason = token;
  if (is_stop_token && !keeps_stop_token_) return {};

  std::string text = decoder_.push(token);
  opener_tokens_.add(text);
  if (parsers_.reasoning) parsers_.reasoning->note_token(text);
  const std::size_t start = std::exchange(text_end_, text_end_ + text.size());
  if (min_tokens_left_-- > 0) min_tokens_end_ = text_end_;
  if (!has_answer_ || parsers_.harmony) unclassified_tokens_.emplace_back(start, text_end_);
  return text;
}

void ChoiceDecoder::decode_text(std::string_view text, std::optional<Ending> ending, ChoiceOutput& output) {
  ReasoningSplit split = split_reasoning(text, ending);
  if (!split.reasoning.empty()) {
    reasoning_bytes_ += split.reasoning.size();
    const std::size_t first = parsers_.reasoning->reasoning_start();
    usage_.reasoning_tokens += classify_tokens(first, first + reasoning_bytes_);
  }
  bytes_outside_answer_ += split.lead.size();
  std::string answer = cut_answer(split.answer, ending);
  output.raw_text = split.lead + answer;

  if (parsers_.reasoning_as_text) {
    blocks_.add_text(BlockKind::Text,
                     std::string(std::exchange(*parsers_.reasoning_as_text, {})) + split.lead, output.events);
  } else {
    blocks_.add_text(BlockKind::Reasoning, std::move(split.reasoning), output.events);
  }
  if (parsers_.answer) {
    if (!split.answer.empty()) opener_tokens_.tell(*parsers_.answer, bytes_outside_answer_);
    parse_answer(*parsers_.answer, answer, ending, output.events);
  } else {
    blocks_.add_text(BlockKind::Text, std::move(answer), output.events);
  }
}

void ChoiceDecoder::decode_harmony(std::string_view text, std::optional<Ending> ending,
                                   ChoiceOutput& output) {
  for (HarmonyPiece& piece : parsers_.harmony->scanner.push(text, ending)) {
    decode_harmony_piece(std::move(piece), output);
    if (answer_stops_.matched()) return end_harmony_message(Ending::Cut, output);
  }
  if (ending) end_harmony_message(*ending, output);
}

// Stop strings are sought only in the bodies of content and calls, so that "assistant" cannot end a header.
void ChoiceDecoder::decode_harmony_piece(HarmonyPiece piece, ChoiceOutput& output) {
  using Kind = HarmonyPiece::Kind;
  HarmonyBodies& bodies = parsers_.harmony->bodies;
  const std::size_t start = std::exchange(harmony_bytes_, harmony_bytes_ + piece.text.size());
  if (piece.kind == Kind::Body) {
    const std::size_t tokens = classify_tokens(start, harmony_bytes_);
    if (bodies.is_reasoning()) {
      usage_.reasoning_tokens += tokens;
      bytes_outside_answer_ += piece.text.size();
    } else {
      std::optional<Ending> ending;
      piece.text = cut_answer(piece.text, ending);
    }
    parse_answer(bodies, piece.text, std::nullopt, output.events);
  } else {
    if (piece.kind == Kind::End) end_harmony_message(Ending::Natural, output);
    if (piece.kind == Kind::Header) bodies.begin(std::move(piece.header));
    bytes_outside_answer_ += piece.text.size();
    if (parsers_.constraint && (answer_markup_bytes_ || !bodies.is_reasoning())) {
      parsers_.constraint->add(piece.text);
      answer_markup_bytes_ = answer_markup_bytes_.value_or(0) + piece.text.size();
    }
  }
  output.raw_text += piece.text;
}

void ChoiceDecoder::end_harmony_message(Ending ending, ChoiceOutput& output) {
  const std::string held = answer_stops_.finish();
  output.raw_text += held;
  parse_answer(parsers_.harmony->bodies, held, ending, output.events);
}

void ChoiceDecoder::parse_answer(AnswerParser& parser, std::string_view answer, std::optional<Ending> ending,
                                 std::vector<ReplyEvent>& events) {
  // A delta does not say whether its text came before or after its calls, so a parser that seeks calls gets
  // one byte at a time. It resumes where it stopped, so the time stays linear.
  const bool seeks_calls =
      parsers_.tool_choice == ToolChoice::Auto || parsers_.tool_choice == ToolChoice::Required;
  const std::size_t stride = seeks_calls ? 1 : answer.size();
  for (std::size_t at = 0; at < answer.size(); at += stride)
    blocks_.add_answer(parser.push(answer.substr(at, stride)), events);
  if (ending) blocks_.add_answer(parser.finish(*ending), events);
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

// `cut` and `end` count only the answer's bytes.
bool ChoiceDecoder::may_stop_answer(std::size_t cut, std::size_t end) {
  const bool follows_reasoning = bytes_outside_answer_ > 0;
  if (bytes_outside_answer_ + end <= min_tokens_end_ || (follows_reasoning && end <= answer_spaces_))
    return false;
  return !parsers_.constraint || parsers_.constraint->is_complete_at(answer_markup_bytes_.value_or(0) + cut);
}

// Drops the unclassified tokens that start before the offset `to`, and returns how many of them have some of
// their text from the offset `from` on.
std::size_t ChoiceDecoder::classify_tokens(std::size_t from, std::size_t to) {
  std::size_t count = 0;
  for (; !unclassified_tokens_.empty(); unclassified_tokens_.pop_front()) {
    const auto [start, end] = unclassified_tokens_.front();
    if (start >= to) break;
    count += end > from || start == from;
  }
  return count;
}

}  // namespace moesaic
