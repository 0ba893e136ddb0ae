#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/chat/line_editor.h"

namespace moesaic {

// Wraps the standard streams of a chat. Only replies go to standard output.
class Terminal {
 public:
  // An interactive terminal has prompts and line editing. From its first prompt on, Ctrl-C sets a flag
  // instead of ending the process.
  explicit Terminal(bool interactive);

  bool interactive() const { return interactive_; }

  // Returns the next message as valid UTF-8, or nothing at the end of the input. A line that ends in a
  // backslash is continued, unless the backslash was pasted.
  std::optional<std::string> read_message();
  // Returns whether Ctrl-C has been pressed since the last message was read.
  bool interrupted();

  // Throws OutputLost if standard output does not take the text.
  void write(std::string_view reply) const;
  void note(std::string_view line) const;

 private:
  InputLine read_line(std::string_view prompt);

  bool interactive_;
  std::optional<LineEditor> editor_;
};

}  // namespace moesaic
