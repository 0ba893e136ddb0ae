#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "core/utf8.h"

namespace moesaic {

// Reads a terminal in raw mode, and tells pasted text from keys.
class Keyboard {
 public:
  struct Paste {
    std::string text;  // This is valid UTF-8, and its lines end in "\n".
  };
  struct Closed {};
  using Input = std::variant<char32_t, Paste, Closed>;

  // Returns nothing if a signal arrives, or if no whole input does within a fraction of a second.
  std::optional<Input> read();
  // Receives what is waiting. A terminal holds only 4 KB, and a Ctrl-C would be stuck behind a longer paste.
  void read_ahead();
  // Forgets what has been received and not yet read.
  void discard() { pending_.clear(); }

 private:
  bool receive(std::chrono::milliseconds patience);
  std::optional<Input> take_input();
  bool starts_unmarked_paste();
  Paste take_paste(std::size_t size, std::size_t mark_size = 0);

  utf8::Assembler assembler_{utf8::Replacement::PerCharacter};
  std::string pending_;
  bool closed_ = false;
};

}  // namespace moesaic
