#pragma once

#include <cstddef>
#include <string_view>

#include "text/parsers/reply_delta.h"

namespace moesaic {

enum class Ending {
  Natural,  // The model ended its reply, so a marker that is missing was left out.
  Cut,      // A limit or one of the request's stops ended it, so the model may have had more to say.
};

// An AnswerParser separates the text of one answer into content and tool calls. The outcome does not depend
// on how the text is divided, and no delta splits a character unless the input pieces do. No text makes it
// throw an Error.
class AnswerParser {
 public:
  virtual ~AnswerParser() = default;

  // Returns what `text` settles. Whatever may yet grow into a marker or a call is held back.
  virtual ReplyDelta push(std::string_view text) = 0;
  // Returns what was held back.
  virtual ReplyDelta finish(Ending ending) = 0;
  // Says that the marker at this offset of the answer, which has not been pushed whole, is one token.
  virtual void note_opener_token(std::size_t /*offset*/) {}
};

}  // namespace moesaic
