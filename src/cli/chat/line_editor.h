#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace moesaic {

struct InputLine {
  enum class Ending { Entered, Cancelled, Closed };

  Ending ending = Ending::Entered;
  std::string text;
};

// Edits lines with libedit, in UTF-8 whatever the locale. Standard input and standard error must be a
// terminal, which is in raw mode only during read(). The history is never written to disk.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  // The line may hold line breaks. A paste that is too large to edit appears in it as a short label.
  InputLine read(std::string_view prompt);
  // Returns `text` with each label replaced by its paste.
  std::string expand_pastes(std::string_view text) const;
  void add_to_history(std::string_view text);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace moesaic
