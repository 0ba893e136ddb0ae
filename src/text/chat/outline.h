#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/conversation.h"

namespace moesaic::chat {

// A conversation of the same shape as another, with a short, unique marker in place of each thing that it
// says. Rendering it shows what a template would drop, however the template trims or escapes text.
class Outline {
 public:
  explicit Outline(const Conversation& original);

  const Conversation& conversation() const { return conversation_; }

  // The first field of the original, such as messages[2].content, whose marker is not in `rendered`. A part
  // of content that is printed as a Python or JSON object does not count either.
  std::optional<std::string> first_lost(std::string_view rendered) const;
  // Whether `rendered` has a call's arguments as a Python dict, or encoded twice.
  bool garbles_arguments(std::string_view rendered) const;

 private:
  struct Piece {
    enum class Kind { Content, Part, Name, CallName, CallArguments, Tool, Document };

    std::string path() const;

    Kind kind;
    std::size_t index;     // of its message, tool or document
    std::size_t call = 0;  // within the message
  };

  std::string add_marker(Piece piece);
  Message outline_of(const Message& message, std::size_t index);
  Json outline_of_document(Json document, std::size_t index);
  // Calls `visit(piece's number, text before, text after)` for each marker.
  template <typename Visit>
  void find_markers(std::string_view rendered, Visit visit) const;

  std::vector<Piece> pieces_;
  Conversation conversation_;
};

}  // namespace moesaic::chat
