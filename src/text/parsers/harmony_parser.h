#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/parsers/answer_parser.h"
#include "text/parsers/argument_stream.h"
#include "text/parsers/call_reader.h"
#include "text/parsers/harmony.h"

namespace moesaic {

// A HarmonyHeader says what the body of a message is for.
struct HarmonyHeader {
  // A message to anything but a function that may be called, such as a built-in tool, counts as reasoning.
  enum class Kind { Reasoning, Content, Call };

  Kind kind;
  std::string function = {};
};

// A HarmonyPiece is a stretch of a reply's text. All of a reply's pieces, joined, are its whole text.
struct HarmonyPiece {
  enum class Kind {
    Header,  // A header opens a message. Its text is empty if the prompt has opened the message.
    Body,
    End,  // This markup ends the open message, if there is one. It is empty if the model left it out.
  };

  Kind kind;
  std::string text;
  HarmonyHeader header = {HarmonyHeader::Kind::Reasoning};  // Only a Header has this.
};

// A HarmonyScanner cuts a reply into pieces. The outcome does not depend on how the text is divided, except
// that a body may come in several pieces. It works on text, in which an answer may quote a marker, so a body
// ends only where the start of another message follows.
class HarmonyScanner {
 public:
  // `open` is the message that the prompt has left open. If the reply `is_constrained`, its messages end only
  // where the constraint takes them to. `use` must outlive this object.
  HarmonyScanner(const ToolUse& use, std::optional<HarmonyHeader::Kind> open, bool is_constrained);

  // With an `ending`, nothing is held back.
  std::vector<HarmonyPiece> push(std::string_view text, std::optional<Ending> ending);
  // Returns whether some of the text is not in a piece yet.
  bool holds_text() const { return !text_.empty(); }

 private:
  enum class Place { Start, Header, Body };
  enum class Body { Reasoning, Preamble, Last };  // A call or the final message comes last.

  // These methods return false when they need more text.
  bool read_start(std::optional<Ending> ending);
  bool read_header(std::optional<Ending> ending);
  bool read_body(std::optional<Ending> ending);
  scanning::Match ends_body(std::string_view text) const;
  void begin_message(std::size_t header_bytes, HarmonyHeader header);
  void emit(HarmonyPiece::Kind kind, std::size_t bytes);

  const ToolUse& use_;
  const std::optional<HarmonyHeader::Kind> open_;
  const bool is_constrained_;
  Place place_ = Place::Start;
  Body body_ = Body::Last;
  std::string text_;
  std::string_view unread_;  // This is the end of `text_`.
  std::vector<HarmonyPiece> pieces_;
};

// HarmonyBodies turns the bodies of a reply's messages into reasoning, content and calls. Each message takes
// begin(), any number of push(), and finish(). As in vLLM, a line break joins two messages of the same kind.
class HarmonyBodies final : public AnswerParser {
 public:
  explicit HarmonyBodies(ToolUse use) : output_(std::move(use)) {}

  void begin(HarmonyHeader header);
  ReplyDelta push(std::string_view text) override;
  ReplyDelta finish(Ending ending) override;

  const ToolUse& use() const { return output_.use(); }
  bool is_reasoning() const { return header_.kind == HarmonyHeader::Kind::Reasoning; }

 private:
  // A Text is the reasoning or the content of the whole reply.
  struct Text {
    // Returns what `text` adds.
    std::string extend(std::string_view text);

    bool is_empty = true;
    bool is_in_message = false;  // The open message has added to it.
  };

  void read_arguments();
  // What the open call has not claimed of its body, and all that follows, is content.
  void end_call();

  CallOutput output_;
  HarmonyHeader header_{HarmonyHeader::Kind::Reasoning};
  Text reasoning_;
  Text content_;
  CallInput input_;         // the body of the open call
  bool has_brace_ = false;  // Its arguments have begun.
  ArgumentStream arguments_;
};

// The two stages are apart because stop strings apply between them, to the bodies of the answer alone.
struct HarmonyParser {
  HarmonyParser(ToolUse use, std::optional<HarmonyHeader::Kind> open, bool is_constrained)
      : bodies(std::move(use)), scanner(bodies.use(), open, is_constrained) {}

  HarmonyBodies bodies;
  HarmonyScanner scanner;
};

}  // namespace moesaic
