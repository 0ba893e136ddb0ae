// This file has the reader of calls in XML, whose comments use Qwen's tags. Nothing in a value is escaped, so
// a tag there is either quoted or the sign that the value's own closing tag is missing. Only the text after
// it can tell which.

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "core/json.h"
#include "core/text.h"
#include "text/parsers/xml/bare_value.h"
#include "text/parsers/xml/function_reader.h"
#include "text/parsers/xml/xml_tags.h"

namespace moesaic {
namespace {

using namespace scanning;

using TagKind = XmlTag::Kind;

// Once this much of an answer has been read twice, a value ends at the first place where it can.
constexpr std::size_t kMaxRereadBytes = 1 << 20;

// A ValueEndSearch finds where a value ends, from the first tag in it that may be its end.
class ValueEndSearch {
 public:
  struct End {
    std::size_t at;
    bool is_clean = true;  // If false, the next call has cut the value short.
  };

  // A Sign classifies a tag in a value by its surroundings.
  enum class Sign {
    None,
    Unsettled,
    Closer,           // </parameter>, and more markup after it
    DoubtfulCloser,   // </parameter>, and text after it
    NextParameter,    // a parameter that the call still lacks
    ParameterInLine,  // such a parameter in the middle of a line
    OtherParameter,
    FunctionEnd,  // </function>, and text after it
    CallEnd,      // </function> and more markup, or </tool_call> where a block would end
    CallStart,
    CallInLine,       // the start of a listed function's call, in the middle of a line
    QuotedCallStart,  // the start of an unlisted function's call, in the middle of a line
  };

  // Returns the end, once it is certain.
  std::optional<End> see(Sign sign, std::size_t at) {
    if (sign == Sign::CallStart || sign == Sign::CallInLine || sign == Sign::QuotedCallStart) {
      ++open_calls_;
      if (sign != Sign::QuotedCallStart) keep_first(likely_, {at, sign == Sign::CallStart});
    } else if (open_calls_ > 0) {
      if (sign == Sign::Closer) keep_first(inside_call_, {at});
      if (sign == Sign::CallEnd || sign == Sign::FunctionEnd) --open_calls_;
    } else {
      return see_outside_calls(sign, at);
    }
    return std::nullopt;
  }

  // Returns the likeliest end of a value that has no certain end.
  std::optional<End> best_guess() const {
    const bool is_doubtful_first = doubtful_ && !has_closer_ && (!likely_ || doubtful_->at < likely_->at);
    return is_doubtful_first ? doubtful_ : likely_ ? likely_ : inside_call_;
  }

 private:
  static void keep_first(std::optional<End>& kept, End end) { kept = kept.value_or(end); }

  std::optional<End> see_outside_calls(Sign sign, std::size_t at) {
    switch (sign) {
      case Sign::Closer:
        if (!std::exchange(in_quoted_parameter_, false)) return End{at};
        has_closer_ |= !likely_;
        keep_first(likely_, {at});
        break;
      case Sign::DoubtfulCloser:
        if (!std::exchange(in_quoted_parameter_, false)) keep_first(doubtful_, {at});
        break;
      case Sign::NextParameter: return best_guess().value_or(End{at});
      case Sign::ParameterInLine:
        if (doubtful_ || has_closer_) return best_guess();
        [[fallthrough]];
      case Sign::OtherParameter: in_quoted_parameter_ = true; break;
      case Sign::CallEnd: keep_first(likely_, {at}); break;
      default: break;
    }
    return std::nullopt;
  }

  int open_calls_ = 0;  // These calls are quoted in the value, or else follow it.
  bool in_quoted_parameter_ = false;
  bool has_closer_ = false;  // `likely_` is a closing tag.
  std::optional<End> likely_;
  std::optional<End> doubtful_;
  std::optional<End> inside_call_;
};

// An XmlCallReader reads a function whose parameters do not nest.
class XmlCallReader final : public FunctionReader {
 public:
  explicit XmlCallReader(const Block& block) : FunctionReader(block) {}

  bool read() override {
    while (!is_over_ && (value_ ? read_value() : read_markup())) {
    }
    if (!may_be_wrapped_) output_.write(std::exchange(json_, {}));
    if (output_.is_sent()) input_.claimed = search_ ? search_start_ : gap_start_.value_or(input_.at);
    return end_reading();
  }

 private:
  using Sign = ValueEndSearch::Sign;

  // The methods that read return false when they need more text.
  bool read_markup() {
    input_.at = input_.text.size() - trim_start(input_.rest()).size();
    const XmlTag tag = xml_tag_at(input_, format_, input_.at);
    if (tag.kind == TagKind::Unsettled) return false;
    if (!types_) {
      begin_function(tag);
    } else if (tag.kind == TagKind::Parameter) {
      begin_value(tag);
    } else if (tag.kind == TagKind::FunctionEnd) {
      end_function(tag);
    } else if (!output_.is_open()) {
      is_over_ = true;
      if (tag.kind == TagKind::Close) complete_call();
    } else if (tag.kind == TagKind::ParameterEnd) {
      gap_start_ = input_.at = tag.end;
    } else if (tag.kind == TagKind::Text) {
      ++input_.at;  // What stands between two parameters belongs to neither.
    } else {
      is_over_ = true;
      const std::optional<std::size_t> gap_start = std::exchange(gap_start_, {});
      if (tag.kind == TagKind::EndOfText && input_.ending != Ending::Natural) return true;
      // A call that lacks its closing tags ends with its last value, and the text after that is content.
      if (gap_start && tag.kind != TagKind::Close) input_.at = *gap_start;
      complete_call();
    }
    return true;
  }

  void begin_function(const XmlTag& tag) {
    const bool is_well_formed = is_marked_ && !tag.is_malformed;
    is_over_ = tag.kind != TagKind::Function ||
               !(is_well_formed ? output_.may_be_name(tag.name) : output_.knows(tag.name));
    if (is_over_) return;
    name_ = tag.name;
    types_ = &output_.types_of(name_);
    types_->begin_call();
    input_.at = tag.end;
  }

  void end_function(const XmlTag& tag) {
    // Any word between GLM's two markers has the form of a call without arguments.
    is_over_ = format_.syntax == CallSyntax::GlmXml && !output_.is_open() && !output_.knows(name_);
    if (is_over_) return;
    input_.at = tag.end;
    complete_call();
  }

  void open_call() {
    output_.open(name_);
    output_.write("{");
  }

  // DeepSeek's models may put all the arguments into one object, under a name that the function lacks.
  bool is_wrapper(const std::string& key) {
    return format_.syntax == CallSyntax::Dsml && output_.use().grammar == CallGrammar::None &&
           (key == "arguments" || key == "input") && !types_->expects(key);
  }

  void unwrap_arguments() {
    try {
      Json inner = parse_json('{' + json_ + '}', name_).front();
      if (inner.is_string()) inner = parse_json(inner.get_ref<const std::string&>(), name_);
      if (!inner.is_object()) return;
      for (const auto& member : inner.items()) {
        if (!types_->expects(member.key())) return;
      }
      const std::string text = to_text(inner);
      json_ = text.substr(1, text.size() - 2);
    } catch (const Error&) {  // Then it is an argument like any other.
    }
  }

  // In DSML a parameter's tag says whether it is a string, which counts where the schema allows both.
  JsonTypes types_of_value(const std::string& key, std::optional<bool> is_string) {
    using namespace json_types;
    if (format_.syntax != CallSyntax::Dsml) return types_->of(key);
    const JsonTypes allowed = types_->stated(key).value_or(kAny);
    const JsonTypes marked = !is_string ? kAny : *is_string ? kString : kAny & ~kString;
    return (allowed & marked) != 0 ? allowed & marked : allowed;
  }

  void complete_call() {
    if (!output_.is_open()) open_call();
    if (may_be_wrapped_) unwrap_arguments();
    output_.write(std::exchange(json_, {}));
    output_.complete();
    input_.claim();
    is_over_ = true;
  }

  void begin_value(const XmlTag& tag) {
    const bool is_first = keys_.empty();
    if (is_first) open_call();
    json_ += is_first ? "\"" : ", \"";
    for (const char c : tag.name) append_json_escaped(c, json_);
    json_ += "\": ";
    const std::string& key = *keys_.emplace(tag.name).first;
    may_be_wrapped_ = is_first && is_wrapper(key);
    value_.emplace(*types_, key, types_of_value(key, tag.is_string));
    value_start_ = input_.at = tag.end;
    gap_start_.reset();
    holds_newline_ = false;
  }

  bool read_value() {
    if (input_.exhausted()) return input_.ending && end_with_text();
    const Sign sign = input_.next() == '<' ? read_sign() : Sign::None;
    if (sign == Sign::Unsettled) return false;
    if (sign == Sign::None && !search_) {
      add_to_value(input_.at++);
      return true;
    }
    if (!search_) {
      search_.emplace();
      search_start_ = input_.at;
    }
    std::optional<ValueEndSearch::End> end = search_->see(sign, input_.at);
    if (!end && input_.reread_bytes > kMaxRereadBytes) end = search_->best_guess();
    if (end) {
      end_value(*end);
    } else {
      input_.at = sign == Sign::None ? input_.at + 1 : sign_end_;
    }
    return true;
  }

  bool end_with_text() {
    const auto end = search_ && input_.ending == Ending::Natural ? search_->best_guess() : std::nullopt;
    if (end) end_value(*end);
    is_over_ |= !end;
    return true;
  }

  Sign read_sign() {
    const bool starts_line = input_.text[input_.at - 1] == '\n';
    if (output_.use().grammar != CallGrammar::None) {
      // The grammar keeps the closing tag out of every value.
      const Match closer = input_.sees(closing_tag());
      return closer == Match::Yes ? Sign::Closer : closer == Match::No ? Sign::None : Sign::Unsettled;
    }

    const XmlTag tag = xml_tag_at(input_, format_, input_.at);
    sign_end_ = tag.end;
    switch (tag.kind) {
      case TagKind::Unsettled: return Sign::Unsettled;
      case TagKind::Open: return call_sign(xml_tag_after(input_, format_, tag), starts_line);
      case TagKind::Function: return call_sign(tag, starts_line);
      case TagKind::Close: return starts_line ? Sign::CallEnd : inline_close_sign(tag);
      case TagKind::Parameter: return parameter_sign(std::string(tag.name), starts_line);
      case TagKind::ParameterEnd:
      case TagKind::FunctionEnd: return closer_sign(tag, starts_line);
      default: return Sign::None;
    }
  }

  std::string_view closing_tag() const {
    if (format_.syntax == CallSyntax::GlmXml) return kArgValueEnd;
    return format_.syntax == CallSyntax::Dsml ? "</｜DSML｜parameter>" : "</parameter>";
  }

  // Only Qwen's format puts a value on lines of its own. The line breaks at its ends are then markup.
  bool breaks_lines() const { return format_.syntax == CallSyntax::QwenXml; }
  bool has_own_lines() const { return breaks_lines() && input_.text[value_start_] == '\n'; }

  Sign call_sign(const XmlTag& function, bool starts_line) {
    if (function.kind == TagKind::Unsettled) return Sign::Unsettled;
    if (function.kind != TagKind::Function) return Sign::None;
    const TagKind next = xml_tag_after(input_, format_, function).kind;
    if (next == TagKind::Unsettled) return Sign::Unsettled;
    if (next != TagKind::Parameter && next != TagKind::FunctionEnd) return Sign::None;
    sign_end_ = function.end;
    if (starts_line) return Sign::CallStart;
    return output_.knows(function.name) ? Sign::CallInLine : Sign::QuotedCallStart;
  }

  Sign inline_close_sign(const XmlTag& tag) const {
    const TagKind next = xml_tag_after(input_, format_, tag).kind;
    if (next == TagKind::Unsettled) return Sign::Unsettled;
    const bool is_last = next == TagKind::EndOfText || next == TagKind::Open;
    return is_last && !has_own_lines() ? Sign::CallEnd : Sign::None;
  }

  Sign parameter_sign(const std::string& key, bool starts_line) {
    if (keys_.contains(key) || !types_->expects(key)) return Sign::OtherParameter;
    return starts_line || !has_own_lines() ? Sign::NextParameter : Sign::ParameterInLine;
  }

  Sign closer_sign(const XmlTag& tag, bool starts_line) const {
    const TagKind next = xml_tag_after(input_, format_, tag).kind;
    if (next == TagKind::Unsettled) return Sign::Unsettled;
    if (tag.kind == TagKind::FunctionEnd) return next == TagKind::Text ? Sign::FunctionEnd : Sign::CallEnd;
    const bool ends_last_line = next == TagKind::ParameterEnd && has_own_lines() && !starts_line;
    return next == TagKind::Text || ends_last_line ? Sign::DoubtfulCloser : Sign::Closer;
  }

  void add_to_value(std::size_t at) {
    const char next = input_.text[at];
    const bool may_be_markup = next == '\n' && breaks_lines();
    if (at == value_start_ && may_be_markup) return;
    if (std::exchange(holds_newline_, may_be_markup)) is_over_ |= !value_->push('\n', json_);
    if (!may_be_markup) is_over_ |= !value_->push(next, json_);
  }

  void end_value(const ValueEndSearch::End& end) {
    for (std::size_t at = search_start_; at < end.at && !is_over_; ++at) add_to_value(at);
    input_.reread_bytes += input_.at - end.at;
    input_.at = end.at;
    is_over_ = is_over_ || !end.is_clean || !value_->finish(json_);
    search_.reset();
    value_.reset();
  }

  std::string name_;
  ParameterTypes* types_ = nullptr;  // The types are null until the function's name is read.
  std::set<std::string> keys_;
  std::string json_;                      // the arguments that are not yet written
  bool may_be_wrapped_ = false;           // The only parameter so far is a wrapper, so `json_` is held back.
  std::optional<std::size_t> gap_start_;  // The last value's closing tag ends here, until the next value.

  std::optional<BareValue> value_;
  std::size_t value_start_ = 0;
  bool holds_newline_ = false;
  std::optional<ValueEndSearch> search_;  // The value's text is held back while a search is open.
  std::size_t search_start_ = 0;
  std::size_t sign_end_ = 0;  // The last sign that was read ends here.
};

}  // namespace

std::unique_ptr<CallReader> xml_call_reader(const CallReader::Block& block) {
  return std::make_unique<XmlCallReader>(block);
}

}  // namespace moesaic
