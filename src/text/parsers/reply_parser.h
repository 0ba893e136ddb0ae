#pragma once

#include <memory>
#include <string_view>

#include "text/parsers/reply_delta.h"

namespace moesaic {

// Sorts the text of one reply into reasoning, content and tool calls. The outcome does not depend on how the
// text is divided, and no delta splits a character unless the pieces do. No text makes it throw.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // What `text` settles. Whatever may yet grow into a marker or a call is held back.
  virtual ReplyDelta push(std::string_view text) = 0;
  // What was held back.
  virtual ReplyDelta finish() = 0;
};

}  // namespace moesaic
