#pragma once

#include <array>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "text/parsers/answer_parser.h"
#include "text/parsers/call_reader.h"

namespace moesaic {

// A CallParser finds blocks of tool calls in an answer, and hands each to the reader of its syntax. Whatever
// is not a call is content, byte for byte, and the search goes on after it. White space that stands alone
// beside a call is dropped.
class CallParser final : public AnswerParser {
 public:
  // Models sometimes close their reasoning twice, or only after their calls. So the closing marker of
  // `reasoning`, if that is given, is dropped from the content unless it looks quoted.
  explicit CallParser(ToolUse tool_use, const ReasoningFormat* reasoning = nullptr);

  ReplyDelta push(std::string_view text) override;
  ReplyDelta finish(Ending ending) override;
  void note_opener_token(std::size_t offset) override { opener_tokens_.insert(offset); }

  bool is_in_block() const { return reader_ != nullptr; }
  // Returns whether the last text is a block, or may yet grow into a marker.
  bool holds_text() const { return !input_.text.empty(); }

 private:
  enum class Place {
    Start,    // Only white space has come.
    Text,     // A block may open anywhere.
    Content,  // No block can come any more.
  };

  void parse();
  // Both methods return false when they need more text.
  bool read_start();
  bool read_text();
  // Returns whether an opener that comes next starts a block, and is not text.
  bool opens_block(std::string_view opener) const;
  void begin_block(std::string_view opener);
  void end_block();
  std::size_t end_of_broken_block() const;
  // Emits as content the text from `input_.claimed` to `end`.
  void release(std::size_t end);

  CallOutput output_;
  const CallFormat& format_;
  // Both markers are emptied once the content quotes the opening one, as the closing one then belongs to the
  // quotation.
  std::string_view reasoning_open_;
  std::string_view reasoning_close_;
  std::array<std::string_view, 2> misspelled_opens_;
  CallInput input_;
  std::size_t erased_bytes_ = 0;  // This much of the answer lies before the input's text.
  std::set<std::size_t> opener_tokens_;
  Place place_ = Place::Start;
  std::unique_ptr<CallReader> reader_;  // The reader is null unless a block is open.
  std::size_t block_start_ = 0;
  bool has_calls_ = false;
  bool awaits_close_ = false;   // The last block has had no closing marker.
  bool follows_quote_ = false;  // The content so far ends in a space, a quotation mark or a bracket.

  bool only_spaces_ = true;  // Only white space has come since the start or the last call.
  std::string spaces_;       // This holds that white space.
};

}  // namespace moesaic
