#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

namespace moesaic {

struct InputLine {
  // A line is Continued if its last character is a backslash that was typed just before Enter.
  enum class Ending { Entered, Continued, Cancelled, Closed };

  Ending ending = Ending::Entered;
  std::string text;
};

// Edits lines with libedit, in UTF-8 whatever the locale. Standard input and standard error must be a
// terminal, which is in raw mode for as long as the editor exists. The history is never written to disk.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  // The line may hold line breaks. A paste that is too large to edit appears in it as a short label.
  // A signal handler may set `cancelled`.
  InputLine read(std::string_view prompt, const std::atomic<bool>& cancelled);
  // Keeps what has been typed or pasted so far for the next read().
  void read_ahead();
  // Returns `text` with each label replaced by its paste.
  std::string expand_pastes(std::string_view text) const;
  void add_to_history(std::string_view text);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace moesaic
