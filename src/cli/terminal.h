#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace moesaic {

// The standard streams of a chat. Only replies go to standard output. When the input is a terminal there are
// prompts, and Ctrl-C sets a flag instead of ending the process.
class Terminal {
 public:
  Terminal();

  bool interactive() const { return interactive_; }

  // The next message, as valid UTF-8; nothing at the end of the input. A line that ends in a backslash goes
  // on.
  std::optional<std::string> read_message();
  // Whether Ctrl-C has been pressed since the last message was read.
  bool interrupted() const;

  // Throws OutputLost if standard output does not take the text.
  void write(std::string_view reply) const;
  void note(std::string_view line) const;

 private:
  bool interactive_;
};

}  // namespace moesaic
