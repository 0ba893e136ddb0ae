#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sched/request.h"
#include "text/grammar/answer_check.h"
#include "text/parsers/answer_parser.h"
#include "text/parsers/reasoning_parser.h"
#include "text/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace moesaic {

struct TextOptions {
  std::vector<std::string> stop_strings;
  int min_tokens = 0;                   // a stop string counts only if it ends in a later token
  bool include_stop_in_output = false;  // the stop string, or the stop token's text
  bool skip_special_tokens = true;
  std::span<const TokenId> kept_tokens;   // special, but never skipped; must outlive the decoder
  std::optional<TokenId> main_end_token;  // the one stop token that is not reported as a stop reason
  std::span<const TokenId> end_tokens;    // the model's own stop tokens; must outlive the decoder
};

// What follows one choice's text. Each part may be null.
struct ChoiceParsers {
  std::unique_ptr<ReasoningParser> reasoning;
  std::string reasoning_end;  // A stop string that holds this is sought in the reasoning too.
  std::unique_ptr<AnswerParser> answer;
  std::unique_ptr<AnswerCheck> constraint;  // A stop string counts only where this finds the answer complete.
};

// A stretch of one choice: what a token added to it, or several such joined.
struct ChoiceOutput {
  std::string text;
  std::optional<ReplyDelta> parts;  // the text sorted, if the choice has a parser for its answer
  std::vector<ScoredToken> prompt_logprobs;
  std::vector<ScoredToken> tokens;
  int cached_tokens = 0;
  std::size_t reasoning_tokens = 0;  // These may have come in earlier stretches, whose text was held back.
  std::optional<FinishReason> finish;
  std::variant<std::monostate, std::string, TokenId> stop_reason;

  void append(ChoiceOutput later);
};

// Turns the engine's updates for one request into text. A stop string finishes the choice before the engine
// does: the caller then cancels the request and drops its further updates.
class ChoiceDecoder {
 public:
  ChoiceDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const TextOptions& options,
                ChoiceParsers parsers = {});

  // One stretch for each token, so that nothing depends on how many a step brings; or one without a token.
  std::vector<ChoiceOutput> decode_each(RequestUpdate update);
  // Those stretches joined.
  ChoiceOutput decode(RequestUpdate update);

 private:
  std::string text_of(const ScoredToken& sampled, ChoiceOutput& output);
  void sort(std::string text, ChoiceOutput& output);
  ReasoningSplit split_reasoning(std::string_view text, std::optional<Ending>& ending);
  std::string cut_answer(std::string_view text, std::optional<Ending>& ending);
  bool may_stop_answer(std::size_t cut, std::size_t end);
  std::size_t count_reasoning_tokens(std::size_t added_bytes);

  Detokenizer decoder_;
  ChoiceParsers parsers_;
  StopStrings reply_stops_;  // those that hold the reasoning's end
  StopStrings answer_stops_;
  bool keeps_stop_token_;
  std::optional<TokenId> main_end_token_;
  std::span<const TokenId> end_tokens_;

  // Offsets count the bytes of the reply's whole text.
  std::size_t text_end_ = 0;
  int shielded_tokens_;           // still to come
  std::size_t shielded_end_ = 0;  // A stop string must end after this.
  std::size_t answer_start_ = 0;
  std::size_t answer_spaces_ =
      0;             // These part the answer from the reasoning, and no stop string ends in them.
  bool has_answer_;  // beyond those spaces

  std::deque<std::pair<std::size_t, std::size_t>> unsorted_tokens_;  // the start and end of each
  std::size_t reasoning_bytes_ = 0;
};

}  // namespace moesaic
