#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/parsers/call_parser.h"
#include "text/parsers/formats.h"

namespace moesaic {

// What a stretch of a reply settles.
struct ReasoningSplit {
  std::string lead;       // the text that belongs before the answer, markers included
  std::string reasoning;  // the same without the markers
  std::string answer;

  void append(const ReasoningSplit& later) {
    lead += later.lead;
    reasoning += later.reasoning;
    answer += later.answer;
  }
};

// Parts a reply's reasoning from its answer. The outcome does not depend on how the text is divided.
class ReasoningParser {
 public:
  struct Rules {
    std::array<std::string_view, 2> openers;  // One of these is dropped from the start.
    std::array<std::string_view, 2> closers;
    bool needs_opener = false;  // Without one, the reply is all answer.
    // These end the reasoning and open the answer, where a grammar holds the call from there on.
    std::vector<std::string> call_starts = {};
    // Where none does, whole calls open the answer if the model does not go on to reason and close.
    std::optional<ToolUse> free_calls = {};
  };

  explicit ReasoningParser(Rules rules);

  ReasoningSplit push(std::string_view text);
  ReasoningSplit finish(Ending ending);

  // This is the offset in the reply at which the reasoning's text starts, once there is some.
  std::size_t reasoning_start() const { return reasoning_start_; }

 private:
  enum class Place { Start, Reasoning, Answer };

  void pass_start(bool has_ended, ReasoningSplit& split);
  void pass_reasoning(ReasoningSplit& split);
  void add_reasoning(std::string_view text, ReasoningSplit& split);
  void note_trial(const ReplyDelta& delta, ReasoningSplit& split);
  // `may_go_on` is whether text may follow the calls that are held, as it may when no marker ever comes.
  void end_reasoning(Ending ending, bool may_go_on, ReasoningSplit& split);
  static void release(std::string_view reasoning, ReasoningSplit& split);

  Rules rules_;
  std::vector<std::string> ends_;  // the starts of calls, and the closers
  Place place_ = Place::Start;
  std::string held_;  // This may yet grow into a marker.
  std::size_t reasoning_start_ = 0;

  // The reasoning passes through this parser, which gives back at once whatever is no call.
  std::optional<CallParser> trial_;
  std::string on_trial_;  // the text that it has not given back, which is all from its first call on
  bool has_call_ = false;
  bool has_whole_call_ = false;
  bool has_text_after_call_ = false;
};

}  // namespace moesaic
