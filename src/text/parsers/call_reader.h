#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/parsers/answer_parser.h"
#include "text/parsers/formats.h"
#include "text/parsers/scanning.h"
#include "text/parsers/tools.h"
#include "text/parsers/xml/parameter_types.h"

namespace moesaic {

// A CallInput holds the text of an answer that has not been emitted, and a position in it. Offsets stay valid
// while a block is read.
struct CallInput {
  std::string text;
  std::size_t at = 0;
  // The text before this offset is calls and their markup. What follows may be content.
  std::size_t claimed = 0;
  std::optional<Ending> ending;
  std::size_t reread_bytes = 0;  // This counts what readers have gone back over, in the whole answer.

  bool exhausted() const { return at == text.size(); }
  char next() const { return text[at]; }
  std::string_view rest() const { return std::string_view(text).substr(at); }
  void claim() { claimed = at; }

  // Returns whether one of `markers` comes next. The result is never Maybe once the text has ended.
  scanning::Match sees(std::span<const std::string_view> markers) const;
  scanning::Match sees(std::string_view marker) const { return sees({&marker, 1}); }
};

// A CallOutput numbers an answer's calls, and gathers them with its content for the next delta.
class CallOutput {
 public:
  explicit CallOutput(ToolUse use);

  const ToolUse& use() const { return use_; }
  bool knows(std::string_view name) const { return tools_.contains(name); }
  // Returns whether `name` is a listed tool's name, or at least looks like a name.
  bool may_be_name(std::string_view name) const;
  // A function that the request does not list gets an empty schema.
  ParameterTypes& types_of(std::string_view name);

  // A client cannot take a call back, so a reader opens one only when it has seen more than a mention. A
  // call's first delta includes the opening brace, since clients take empty arguments for a whole call.
  void open(std::string_view name, std::string_view id = {});
  void write(std::string_view arguments);
  // Writes the closing brace, which nothing else may do.
  void complete();
  void break_off();
  bool is_open() const { return is_open_; }
  // Returns whether a call is open and streaming, so that its text can no longer become content.
  bool is_sent() const { return is_open_ && use_.streams; }

  void add_content(std::string_view text) { delta_.content += text; }
  ReplyDelta take_delta();

 private:
  struct KnownTool {
    std::string_view parameters;
    std::unique_ptr<ParameterTypes> types;  // The types are made at first use.
  };

  bool is_dropped() const { return has_complete_call_ && !use_.parallel_calls; }
  bool is_waiting() const { return is_open_ && !use_.streams && !is_dropped(); }
  ToolCallDelta& current();

  const ToolUse use_;
  std::map<std::string_view, KnownTool> tools_;
  KnownTool unknown_tool_;
  ReplyDelta delta_;
  int calls_ = 0;
  bool is_open_ = false;
  bool has_complete_call_ = false;
};

// A CallReader reads one block of calls, from the end of the marker that opens it.
class CallReader {
 public:
  struct Block {
    const CallFormat& format;
    std::string_view opener;  // The opener is empty for calls that start an answer without a marker.
    CallInput& input;
    CallOutput& output;
  };

  virtual ~CallReader() = default;

  // Reads as far as the text allows, and returns whether the block is over, as it must be once the text has
  // ended. A call that is still open then has broken off, and the text that is not claimed is content.
  virtual bool read() = 0;
};

std::unique_ptr<CallReader> json_call_reader(const CallReader::Block& block);
std::unique_ptr<CallReader> headed_call_reader(const CallReader::Block& block);
std::unique_ptr<CallReader> xml_call_reader(const CallReader::Block& block);
std::unique_ptr<CallReader> element_call_reader(const CallReader::Block& block);

// Returns the id of an answer's call for a model that numbers its calls, and an empty string for any other
// model.
std::string numbered_call_id(const ToolUse& use, std::string_view name, int index);

}  // namespace moesaic
