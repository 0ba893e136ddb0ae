#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// Keeps the pastes that a line shows only as a label, such as "[Paste 1: 200 lines]". In the line, a label is
// spelled in private-use characters, so that even a piece of one differs from the user's text. All text here
// is valid UTF-8.
class PasteLabels {
 public:
  struct Line {
    std::string text;
    std::size_t cursor = 0;  // in bytes

    bool operator==(const Line&) const = default;
  };

  // Returns `text` as the screen should show it, with the labels' characters in ASCII.
  static std::string legible(std::string_view text);

  // Keeps the paste, and returns its label.
  std::string fold(std::string paste);
  // Returns `text` with each label replaced by its paste.
  std::string expand(std::string_view text) const;
  // Drops what an edit has left of a label, and moves a cursor that is inside one to its start or its end.
  Line mended(const Line& line, bool prefers_start) const;

 private:
  struct Folded {
    std::string label;
    std::string paste;
  };

  const Folded* label_at_start(std::string_view text) const;

  std::vector<Folded> folded_;
};

}  // namespace moesaic
