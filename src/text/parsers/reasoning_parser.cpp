#include "text/parsers/reasoning_parser.h"

#include <utility>

#include "text/parsers/scanning.h"

namespace moesaic {

ReasoningParser::ReasoningParser(const ReasoningFormat& format, std::unique_ptr<ReplyParser> answer)
    : format_(format), answer_(std::move(answer)) {}

bool ReasoningParser::pass_start() {
  const std::string_view text = scanning::trim_start(std::string_view(held_).substr(leading_spaces_));
  leading_spaces_ = held_.size() - text.size();
  if (text.starts_with(format_.open)) {
    held_.erase(0, leading_spaces_ + format_.open.size());
  } else if (format_.open.starts_with(text)) {
    return false;
  }
  place_ = Place::Reasoning;
  return true;
}

ReplyDelta ReasoningParser::push(std::string_view text) {
  if (place_ == Place::Answer) return answer_->push(text);
  held_ += text;
  if (place_ == Place::Start && !pass_start()) return {};

  ReplyDelta delta;
  if (const std::size_t end = held_.find(format_.close); end != std::string::npos) {
    place_ = Place::Answer;
    delta = answer_->push(std::string_view(held_).substr(end + format_.close.size()));
    delta.reasoning = std::exchange(held_, {}).substr(0, end);
  } else {
    delta.reasoning = held_.substr(0, held_.size() - scanning::unfinished_marker(held_, format_.close));
    held_.erase(0, delta.reasoning.size());
  }
  return delta;
}

ReplyDelta ReasoningParser::finish() {
  if (place_ == Place::Answer) return answer_->finish();
  return {.reasoning = std::exchange(held_, {})};
}

}  // namespace moesaic
