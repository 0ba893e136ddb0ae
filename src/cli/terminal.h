#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace moesaic {

// Wraps the standard streams of a chat. Only replies go to standard output. When the input is a terminal
// there are prompts, and Ctrl-C sets a flag instead of ending the process.
class Terminal {
 public:
  Terminal();

  bool interactive() const { return interactive_; }

  // Returns the next message as valid UTF-8, or nothing at the end of the input. A line that ends in a
  // backslash is continued.
  std::optional<std::string> read_message();
  // Returns whether Ctrl-C has been pressed since the last message was read.
  bool interrupted() const;

  // Throws OutputLost if standard output does not take the text.
  void write(std::string_view reply) const;
  void note(std::string_view line) const;

 private:
  bool interactive_;
};

}  // namespace moesaic
