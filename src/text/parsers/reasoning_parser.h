#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/parsers/call_parser.h"
#include "text/parsers/formats.h"
#include "text/parsers/opener_tokens.h"

namespace moesaic {

// A ReasoningSplit is a piece of a reply, divided into reasoning and answer.
struct ReasoningSplit {
  std::string lead;       // the text that belongs before the answer, markers included
  std::string reasoning;  // the lead without its markers
  std::string answer;

  void append(const ReasoningSplit& later) {
    lead += later.lead;
    reasoning += later.reasoning;
    answer += later.answer;
  }
};

// A ReasoningState says where the text so far has left a reply.
enum class ReasoningState {
  Unopened,  // The reasoning may yet open.
  InText,
  InMarker,  // The reasoning ends in text that may grow into a closer or the start of a call.
  InCalls,   // The reasoning ends within or just after calls, which may turn out to be the answer.
  Ended,
};

// A ReasoningParser separates a reply's reasoning from its answer. The outcome does not depend on how the
// text is divided.
class ReasoningParser {
 public:
  struct Rules {
    std::array<std::string, 2> openers;  // An opener is dropped from the start of the reply.
    std::array<std::string, 2> closers;
    bool needs_opener = false;  // If true, a reply without an opener is all answer.
    // These texts end the reasoning and open the answer, if a grammar constrains the call from there on.
    std::vector<std::string> call_starts = {};
    // Without a grammar, whole calls open the answer unless the model goes on reasoning and then closes it.
    std::optional<ToolUse> free_calls = {};
  };

  explicit ReasoningParser(Rules rules);

  // Takes the text of each token, no later than push() does.
  void note_token(std::string_view text) { opener_tokens_.add(text); }
  ReasoningSplit push(std::string_view text);
  ReasoningSplit finish(Ending ending);

  // Returns the offset in the reply at which the reasoning's text starts, once there is some.
  std::size_t reasoning_start() const { return reasoning_start_; }
  ReasoningState state() const;

 private:
  enum class Place { Start, Reasoning, Answer };

  void pass_start(bool has_ended, ReasoningSplit& split);
  void pass_reasoning(ReasoningSplit& split);
  void add_reasoning(std::string_view text, ReasoningSplit& split);
  void note_trial(const ReplyDelta& delta, ReasoningSplit& split);
  // `may_go_on` says whether text may follow the held calls, as it may when no closing marker ever comes.
  void end_reasoning(Ending ending, bool may_go_on, ReasoningSplit& split);
  static void release(std::string_view reasoning, ReasoningSplit& split);

  Rules rules_;
  std::vector<std::string> ends_;  // the starts of calls, and the closers
  Place place_ = Place::Start;
  std::string held_;  // This text may yet grow into a marker.
  std::size_t reasoning_start_ = 0;

  // The reasoning runs through this parser, which gives back at once whatever is not a call.
  std::optional<CallParser> trial_;
  OpenerTokens opener_tokens_;
  // This is the text that `trial_` has not given back: everything from its first call on.
  std::string on_trial_;
  bool has_call_ = false;
  bool has_whole_call_ = false;
  bool has_text_after_call_ = false;
  bool ends_in_call_ = false;
};

}  // namespace moesaic
