#pragma once

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "text/parsers/answer_parser.h"
#include "text/parsers/formats.h"

namespace moesaic {

// Parsers read text, in which a token and its spelling look alike. OpenerTokens records where a reply has
// `<tool_call>` as one token, for the formats in which nothing else opens a call.
class OpenerTokens {
 public:
  // Takes the text that the reply's next token adds.
  void add(std::string_view text) {
    bytes_ += text.size();
    if (text.ends_with(kToolCall)) offsets_.push_back(bytes_ - kToolCall.size());
  }

  // Tells `parser` of the tokens since the last call. Its text begins at the offset `start` of the reply.
  void tell(AnswerParser& parser, std::size_t start) {
    for (const std::size_t offset : std::exchange(offsets_, {})) {
      if (offset >= start) parser.note_opener_token(offset - start);
    }
  }

 private:
  std::size_t bytes_ = 0;
  std::vector<std::size_t> offsets_;
};

}  // namespace moesaic
