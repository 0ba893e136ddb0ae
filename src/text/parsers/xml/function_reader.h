#pragma once

#include <algorithm>
#include <cstddef>

#include "text/parsers/call_reader.h"

namespace moesaic {

// A FunctionReader reads the element of one function. It is the base of the readers of XML.
class FunctionReader : public CallReader {
 protected:
  // An opener that is part of the function's own tag is read again.
  explicit FunctionReader(const Block& block)
      : format_(block.format),
        input_(block.input),
        output_(block.output),
        is_marked_(block.opener != format_.other_open),
        opener_end_(input_.at) {
    if (!is_marked_ || format_.syntax == CallSyntax::GlmXml) input_.at -= block.opener.size();
  }

  // Returns the result of read(). A block that is over lies past its opener, which must not be found again.
  bool end_reading() {
    if (is_over_) input_.at = std::max(input_.at, opener_end_);
    return is_over_;
  }

  const CallFormat& format_;
  CallInput& input_;
  CallOutput& output_;
  const bool is_marked_;  // Without the block's marker, only a listed function makes a call.
  bool is_over_ = false;

 private:
  const std::size_t opener_end_;
};

}  // namespace moesaic
