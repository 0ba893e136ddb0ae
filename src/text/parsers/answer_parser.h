#pragma once

#include <string_view>

#include "text/parsers/reply_delta.h"

namespace moesaic {

enum class Ending {
  Natural,  // The model ended its reply, so a marker that is missing was left out.
  Cut,      // A limit or one of the request's stops did, so the model may have had more to say.
};

// Sorts the text of one answer into content and tool calls. The outcome does not depend on how the text is
// divided, and no delta splits a character unless the pieces do. No text makes it throw an Error.
class AnswerParser {
 public:
  virtual ~AnswerParser() = default;

  // What `text` settles. Whatever may yet grow into a marker or a call is held back.
  virtual ReplyDelta push(std::string_view text) = 0;
  // What was held back.
  virtual ReplyDelta finish(Ending ending) = 0;
};

}  // namespace moesaic
