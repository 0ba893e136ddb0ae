#include "text/parsers/reasoning_parser.h"

#include <algorithm>
#include <utility>

#include "text/parsers/scanning.h"

namespace moesaic {

using namespace scanning;

ReasoningParser::ReasoningParser(Rules rules) : rules_(std::move(rules)), ends_(rules_.call_starts) {
  for (const std::string_view closer : rules_.closers) ends_.emplace_back(closer);
  if (!rules_.free_calls) return;
  rules_.free_calls->streams = true;  // The reasoning must end at the same place whether streamed or not.
  trial_.emplace(*std::exchange(rules_.free_calls, {}));
}

ReasoningSplit ReasoningParser::push(std::string_view text) {
  ReasoningSplit split;
  held_ += text;
  if (place_ == Place::Start) pass_start(false, split);
  if (place_ == Place::Reasoning) pass_reasoning(split);
  if (place_ == Place::Answer) split.answer += std::exchange(held_, {});
  return split;
}

ReasoningSplit ReasoningParser::finish(Ending ending) {
  ReasoningSplit split;
  if (place_ == Place::Start) pass_start(true, split);
  if (place_ == Place::Reasoning) {
    add_reasoning(std::exchange(held_, {}), split);
    end_reasoning(ending, ending == Ending::Natural, split);
  }
  split.answer += std::exchange(held_, {});
  return split;
}

ReasoningState ReasoningParser::state() const {
  if (place_ != Place::Reasoning)
    return place_ == Place::Start ? ReasoningState::Unopened : ReasoningState::Ended;
  if (trial_ && (ends_in_call_ || trial_->is_in_block())) return ReasoningState::InCalls;
  // A line break may precede a call, but is no sign of one.
  const bool holds_text = !trim_start(held_).empty() || (trial_ && trial_->holds_text());
  return holds_text ? ReasoningState::InMarker : ReasoningState::InText;
}

void ReasoningParser::pass_start(bool has_ended, ReasoningSplit& split) {
  bool may_open = false;
  for (const std::string_view opener : rules_.openers) {
    const Match match = opens_reasoning(held_, opener);
    may_open |= match == Match::Maybe;
    if (match != Match::Yes) continue;
    reasoning_start_ = held_.find(opener) + opener.size();
    split.lead = held_.substr(0, reasoning_start_);
    held_.erase(0, reasoning_start_);
    place_ = Place::Reasoning;
    return;
  }
  if (!may_open || has_ended) place_ = rules_.needs_opener ? Place::Answer : Place::Reasoning;
}

void ReasoningParser::pass_reasoning(ReasoningSplit& split) {
  const FoundMarker found = find_marker(held_, ends_);
  add_reasoning(std::string_view(held_).substr(0, found.start), split);
  held_.erase(0, found.start);
  if (!found.is_whole) return;

  end_reasoning(Ending::Natural, false, split);
  if (std::ranges::count(rules_.call_starts, found.marker) > 0) return;
  // After calls that have opened the answer, the marker is part of the answer, whose parser drops it.
  if (split.answer.empty()) {
    split.lead += found.marker;
    held_.erase(0, found.marker.size());
  }
}

void ReasoningParser::add_reasoning(std::string_view text, ReasoningSplit& split) {
  if (!trial_) return release(text, split);
  opener_tokens_.tell(*trial_, reasoning_start_);
  // A delta does not say whether its content came before or after its call, unless it is for a single byte.
  for (const char next : text) {
    on_trial_ += next;
    note_trial(trial_->push({&next, 1}), split);
  }
}

void ReasoningParser::note_trial(const ReplyDelta& delta, ReasoningSplit& split) {
  if (has_call_) {
    has_text_after_call_ |= !delta.content.empty();
  } else {
    release(std::string_view(on_trial_).substr(0, delta.content.size()), split);
    on_trial_.erase(0, delta.content.size());
  }
  has_call_ |= !delta.tool_calls.empty();
  ends_in_call_ = delta.content.empty() && (ends_in_call_ || !delta.tool_calls.empty());
  has_whole_call_ |= std::ranges::any_of(delta.tool_calls, &ToolCallDelta::completes);
}

void ReasoningParser::end_reasoning(Ending ending, bool may_go_on, ReasoningSplit& split) {
  place_ = Place::Answer;
  if (!trial_) return;
  note_trial(trial_->finish(ending), split);
  trial_.reset();
  if (has_whole_call_ && (may_go_on || !has_text_after_call_)) {
    split.answer = std::exchange(on_trial_, {});
  } else {
    release(std::exchange(on_trial_, {}), split);
  }
}

void ReasoningParser::release(std::string_view reasoning, ReasoningSplit& split) {
  split.lead += reasoning;
  split.reasoning += reasoning;
}

}  // namespace moesaic
