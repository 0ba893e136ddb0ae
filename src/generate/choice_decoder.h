#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "generate/events.h"
#include "sched/request.h"
#include "text/grammar/answer_check.h"
#include "text/parsers/answer_parser.h"
#include "text/parsers/reasoning_parser.h"
#include "text/parsers/tools.h"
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

// These follow one choice's text. Each may be null.
struct ChoiceParsers {
  std::unique_ptr<ReasoningParser> reasoning;
  std::string reasoning_end;             // A stop string that holds this is sought in the reasoning too.
  std::unique_ptr<AnswerParser> answer;  // Without this, the answer is all text.
  ToolChoice tool_choice = ToolChoice::None;
  std::unique_ptr<AnswerCheck> constraint;  // A stop string counts only where this finds the answer complete.
};

// Turns the engine's updates for one choice into events. A stop string finishes the choice before the engine
// does: the caller then cancels the request and drops its further updates.
class ChoiceDecoder {
 public:
  ChoiceDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const TextOptions& options,
                ChoiceParsers parsers = {});

  // Returns one output for each token up to the choice's end, or a single one if the update has no token.
  std::vector<ChoiceOutput> decode(RequestUpdate update);

 private:
  void decode_token(std::optional<Finish> finish, ChoiceOutput& output);
  std::string text_of(TokenId token, std::optional<Finish>& finish);
  void parse_answer(std::string answer, std::optional<Ending> ending, std::vector<ReplyEvent>& events);
  ReasoningSplit split_reasoning(std::string_view text, std::optional<Ending>& ending);
  std::string cut_answer(std::string_view text, std::optional<Ending>& ending);
  bool may_stop_answer(std::size_t cut, std::size_t end);
  std::size_t count_reasoning_tokens(std::size_t added_bytes);

  Detokenizer decoder_;
  ChoiceParsers parsers_;
  StopStrings reply_stops_;  // those that hold the reasoning's end
  StopStrings answer_stops_;
  BlockSequencer blocks_;
  Usage usage_;
  bool keeps_stop_token_;
  std::optional<TokenId> main_end_token_;
  std::span<const TokenId> end_tokens_;

  // Offsets count the bytes of the reply's whole text.
  std::size_t text_end_ = 0;
  int min_tokens_left_;             // still to come
  std::size_t min_tokens_end_ = 0;  // A stop string must end after this.
  std::size_t answer_start_ = 0;
  // These spaces part the answer from the reasoning, and no stop string ends in them.
  std::size_t answer_spaces_ = 0;
  bool has_answer_;  // This says whether anything has followed those spaces.

  std::deque<std::pair<std::size_t, std::size_t>> unclassified_tokens_;  // the start and end of each
  std::size_t reasoning_bytes_ = 0;
};

}  // namespace moesaic
