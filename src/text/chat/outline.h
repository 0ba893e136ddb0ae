#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/conversation.h"

namespace moesaic::chat {

// An Outline is a copy of a conversation with a short, unique marker in place of each piece of text.
// Rendering it shows what a template would drop, however the template trims or escapes text.
class Outline {
 public:
  explicit Outline(const Conversation& original);

  const Conversation& conversation() const { return conversation_; }

  // Returns the path of the first field, such as messages[2].content, whose marker is not in `rendered`. A
  // content part that is printed as a Python or JSON object counts as lost too.
  std::optional<std::string> first_lost(std::string_view rendered) const;
  // Returns whether `rendered` has a call's arguments as a Python dict, or encoded twice.
  bool garbles_arguments(std::string_view rendered) const;

 private:
  struct Piece {
    enum class Kind { Content, Part, Name, CallName, CallArguments, Tool, Document };

    std::string path() const;

    Kind kind;
    std::size_t index;     // This indexes the messages, tools or documents.
    std::size_t call = 0;  // This indexes the message's calls.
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
