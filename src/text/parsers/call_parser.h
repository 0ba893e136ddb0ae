#pragma once

#include <cstddef>
#include <string>

#include "text/parsers/formats.h"
#include "text/parsers/reply_parser.h"
#include "text/parsers/tools.h"

namespace moesaic {

// Finds blocks of tool calls in an answer. A call is given out whole, once its block has ended and parsed,
// since a client cannot take one back. A block that does not parse is content, and so is all that follows it.
// White space that stands alone beside a call is dropped.
class CallParser final : public ReplyParser {
 public:
  CallParser(const CallFormat& format, ToolUse tool_use);

  ReplyDelta push(std::string_view text) override;
  ReplyDelta finish() override;

 private:
  enum class Place { Text, Block, AfterBadBlock };

  void push_text(char next, ReplyDelta& delta);
  void push_block(char next, ReplyDelta& delta);
  // Gives out `held_` as content, but for its last `kept` bytes.
  void release_text(std::size_t kept, ReplyDelta& delta);
  // `body_end` is where the closing marker starts in `held_`.
  void end_block(std::size_t body_end, ReplyDelta& delta);

  CallFormat format_;
  ToolUse tool_use_;
  Place place_;
  std::string held_;  // the block so far, or text that may end in part of a marker
  int calls_ = 0;

  bool only_spaces_ = true;  // since the start or the last call
  std::string spaces_;       // those spaces

  bool in_string_ = false;  // of JSON, where a closing marker is only text
  bool escaped_ = false;
};

}  // namespace moesaic
