#include "text/parsers/call_parser.h"

#include <algorithm>
#include <utility>
#include "core/text.h"

namespace moesaic {

using namespace scanning;

CallParser::CallParser(ToolUse tool_use, const ReasoningFormat* reasoning)
    : output_(std::move(tool_use)),
      format_(output_.use().format ? kCallFormats[*output_.use().format] : kNoCallFormat),
      reasoning_open_(reasoning ? reasoning->open : ""),
      reasoning_close_(reasoning ? reasoning->close : "") {
  if (output_.use().grammar == CallGrammar::None) misspelled_opens_ = format_.misspelled_opens;
}

ReplyDelta CallParser::push(std::string_view text) {
  input_.text += text;
  parse();
  return output_.take_delta();
}

ReplyDelta CallParser::finish(Ending ending) {
  input_.ending = ending;
  parse();
  if (!has_calls_) output_.add_content(std::exchange(spaces_, {}));
  return output_.take_delta();
}

void CallParser::parse() {
  for (bool goes_on = true; goes_on;) {
    if (!reader_) {
      goes_on = place_ == Place::Start ? read_start() : read_text();
    } else if (reader_->read()) {
      end_block();
    } else {
      return;
    }
  }
  input_.text.erase(0, input_.at);
  erased_bytes_ += input_.at;
  input_.at = input_.claimed = 0;
}

bool CallParser::read_start() {
  release(input_.text.size() - trim_start(input_.rest()).size());
  const ToolUse& use = output_.use();
  const Match stray = use.grammar == CallGrammar::Alone ? Match::No : input_.sees(reasoning_close_);
  const Match opener = input_.sees(format_.openers());
  if (input_.exhausted() || stray == Match::Maybe || opener == Match::Maybe) return false;
  if (stray == Match::Yes) {
    input_.claimed = input_.at += reasoning_close_.size();
    return true;
  }

  const bool is_sequence = format_.syntax == CallSyntax::JsonSequence;
  // A grammar cannot enforce a sequence of calls among text, since no marker ends the sequence.
  const bool is_now_or_never =
      use.grammar == CallGrammar::Alone || (use.grammar != CallGrammar::None && is_sequence);
  place_ = opener == Match::No && is_now_or_never ? Place::Content : Place::Text;
  const bool is_bare_call =
      (input_.next() == '[' && use.choice == ToolChoice::Required) || (input_.next() == '{' && is_sequence);
  if (opener == Match::No && is_bare_call) begin_block({});
  return true;
}

bool CallParser::read_text() {
  if (place_ == Place::Content) {
    release(input_.text.size());
    return false;
  }
  const std::array markers = {format_.section_open, format_.open,          format_.other_open,
                              format_.close,        format_.section_close, reasoning_open_,
                              reasoning_close_,     misspelled_opens_[0],  misspelled_opens_[1]};
  const FoundMarker found = find_marker(input_.rest(), markers);
  release(!found.is_whole && input_.ending ? input_.text.size() : input_.at + found.start);
  if (!found.is_whole) return false;

  const std::size_t end = input_.at + found.marker.size();
  if (found.marker == format_.close) awaits_close_ = false;
  const bool is_misspelled = std::ranges::count(misspelled_opens_, found.marker) > 0;
  if (is_misspelled || std::ranges::count(format_.openers(), found.marker) > 0) {
    opens_block(found.marker) ? begin_block(found.marker) : release(end);
  } else if (found.marker == reasoning_open_) {
    reasoning_open_ = reasoning_close_ = {};
    release(end);
  } else if (found.marker == reasoning_close_ && (only_spaces_ || !follows_quote_)) {
    input_.claimed = input_.at = end;
  } else if (has_calls_ && (only_spaces_ || found.marker == format_.section_close)) {
    input_.claimed = input_.at = end;
    spaces_.clear();
  } else {
    release(end);
  }
  return true;
}

bool CallParser::opens_block(std::string_view opener) const {
  // A grammar that demands a call also takes its spelling.
  if (!format_.needs_token || output_.use().grammar == CallGrammar::Alone) return true;
  if (opener == format_.open) return opener_tokens_.contains(erased_bytes_ + input_.at);
  return awaits_close_ && only_spaces_;
}

void CallParser::begin_block(std::string_view opener) {
  block_start_ = input_.at;
  input_.at += opener.size();
  const CallReader::Block block{format_, opener, input_, output_};
  if (opener.empty()) {
    reader_ = json_call_reader(block);
  } else if (format_.syntax == CallSyntax::Elements) {
    reader_ = element_call_reader(block);
  } else if (format_.is_xml()) {
    reader_ = xml_call_reader(block);
  } else {
    reader_ = format_.separator.empty() ? json_call_reader(block) : headed_call_reader(block);
  }
}

void CallParser::end_block() {
  reader_.reset();
  const std::size_t end = end_of_broken_block();
  if (output_.is_sent() && !format_.is_xml()) input_.claimed = end;
  output_.break_off();
  if (input_.claimed > block_start_) {
    has_calls_ = only_spaces_ = awaits_close_ = true;
    spaces_.clear();
  }
  release(end);
}

// A JSON string that lacks its closing quote swallows the next block's marker, and breaks at that block's
// first quote. A marker with a closing brace after it is taken as quoted.
std::size_t CallParser::end_of_broken_block() const {
  const bool ran_out = input_.exhausted() && input_.ending;
  if (ran_out || format_.is_xml() || output_.use().grammar != CallGrammar::None) return input_.at;
  for (std::size_t at = input_.at; at > std::max(input_.claimed, block_start_ + 1);) {
    const std::string_view tail = std::string_view(input_.text).substr(0, input_.at).substr(--at);
    if (tail[0] == '}') break;
    const auto opens = [&](std::string_view opener) { return match_start(tail, opener) == Match::Yes; };
    if (std::ranges::any_of(format_.openers(), opens)) return at;
  }
  return input_.at;
}

void CallParser::release(std::size_t end) {
  const std::string_view text = std::string_view(input_.text).substr(input_.claimed, end - input_.claimed);
  only_spaces_ = only_spaces_ && trim_start(text).empty();
  if (!text.empty())
    follows_quote_ = std::string_view(" `'\"([>").find(text.back()) != std::string_view::npos;
  if (only_spaces_) {
    spaces_ += text;
  } else {
    output_.add_content(std::exchange(spaces_, {}));
    output_.add_content(text);
  }
  input_.claimed = input_.at = end;
}

}  // namespace moesaic
