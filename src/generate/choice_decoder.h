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
#include "text/parsers/harmony_parser.h"
#include "text/parsers/opener_tokens.h"
#include "text/parsers/reasoning_parser.h"
#include "text/parsers/tools.h"
#include "text/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace moesaic {

// The spans must outlive the decoder.
struct TextOptions {
  std::vector<std::string> stop_strings;
  int min_tokens = 0;                   // A stop string counts only if it ends in a later token.
  bool include_stop_in_output = false;  // The text keeps the stop string or the stop token.
  bool skip_special_tokens = true;
  std::span<const TokenId> kept_tokens;      // These special tokens are never skipped.
  std::optional<TokenId> main_end_token;     // This stop token is not reported as a stop reason.
  std::span<const TokenId> end_tokens;       // the model's own stop tokens
  std::optional<int> thinking_token_budget;  // The engine enforces this.
};

// The parsers of one choice's text. Any of the pointers may be null.
struct ChoiceParsers {
  std::unique_ptr<ReasoningParser> reasoning;
  std::string reasoning_end;  // A stop string that holds this marker is sought in the reasoning too.
  // If this is set, the reasoning and its markers are text, which opens with this string.
  std::optional<std::string_view> reasoning_as_text;
  std::unique_ptr<AnswerParser> answer;    // Without an answer parser, the answer is all text.
  std::unique_ptr<HarmonyParser> harmony;  // This parser takes the place of those two.
  ToolChoice tool_choice = ToolChoice::None;
  bool short_call_ids = false;
  std::unique_ptr<AnswerCheck> constraint;  // A stop string counts only where the answer is complete.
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
  void decode_text(std::string_view text, std::optional<Ending> ending, ChoiceOutput& output);
  void decode_harmony(std::string_view text, std::optional<Ending> ending, ChoiceOutput& output);
  void decode_harmony_piece(HarmonyPiece piece, ChoiceOutput& output);
  void end_harmony_message(Ending ending, ChoiceOutput& output);
  void parse_answer(AnswerParser& parser, std::string_view answer, std::optional<Ending> ending,
                    std::vector<ReplyEvent>& events);
  ReasoningSplit split_reasoning(std::string_view text, std::optional<Ending>& ending);
  std::string cut_answer(std::string_view text, std::optional<Ending>& ending);
  bool may_stop_answer(std::size_t cut, std::size_t end);
  std::size_t classify_tokens(std::size_t from, std::size_t to);

  Detokenizer decoder_;
  ChoiceParsers parsers_;
  OpenerTokens opener_tokens_;
  StopStrings reply_stops_;  // the stop strings that hold the reasoning's end
  StopStrings answer_stops_;
  BlockSequencer blocks_;
  Usage usage_;
  bool keeps_stop_token_;
  std::optional<TokenId> main_end_token_;
  std::span<const TokenId> end_tokens_;

  // Offsets count the bytes of the reply's whole text.
  std::size_t text_end_ = 0;
  int min_tokens_left_;
  std::size_t min_tokens_end_ = 0;  // A stop string must end after this offset.
  // This counts the text so far in which no stop string is sought: the reasoning, and markup.
  std::size_t bytes_outside_answer_ = 0;
  std::size_t harmony_bytes_ = 0;  // the text of the pieces so far
  // A constraint also sees the markup of a harmony answer, from its first header on.
  std::optional<std::size_t> answer_markup_bytes_;
  // No stop string may end in the white space between the reasoning and the answer.
  std::size_t answer_spaces_ = 0;
  bool has_answer_;  // The answer has begun once anything follows that white space.

  // The queue has the start and end offsets of each token that may yet turn out to be reasoning.
  std::deque<std::pair<std::size_t, std::size_t>> unclassified_tokens_;
  std::size_t reasoning_bytes_ = 0;
};

}  // namespace moesaic
