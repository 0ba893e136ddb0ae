#pragma once

#include <memory>
#include <string>

#include "text/parsers/formats.h"
#include "text/parsers/reply_parser.h"

namespace moesaic {

// Takes everything up to the closing marker as reasoning, less an opening marker at the start, and hands the
// rest to `answer`.
class ReasoningParser final : public ReplyParser {
 public:
  ReasoningParser(const ReasoningFormat& format, std::unique_ptr<ReplyParser> answer);

  ReplyDelta push(std::string_view text) override;
  ReplyDelta finish() override;

 private:
  enum class Place { Start, Reasoning, Answer };

  // Drops the opening marker, and returns false while it is unclear whether one comes.
  bool pass_start();

  ReasoningFormat format_;
  std::unique_ptr<ReplyParser> answer_;
  Place place_ = Place::Start;
  std::string held_;
  std::size_t leading_spaces_ = 0;  // of `held_`, at the start
};

}  // namespace moesaic
