#include "text/parsers/xml_tags.h"

#include <tuple>
#include <utility>

#include "core/text.h"

namespace moesaic {
namespace {

using namespace scanning;

// These limits bound how far a reader looks ahead from one place.
constexpr std::size_t kMaxTagBytes = 512;
constexpr std::size_t kMaxGapBytes = 64;

// Takes what stands between an element's word and its closing bracket, which is `=K` or `name="K"`. The
// result is empty for anything else.
std::string_view name_in_tag(std::string_view text, CallSyntax syntax) {
  const bool is_attribute = syntax == CallSyntax::MiniMaxXml;
  if (is_attribute && !take_prefix(text, "name")) return {};
  text = trim_start(text);
  if (!take_prefix(text, "=")) return {};
  text = trim_start(text);
  for (const std::string_view quote : {"\"", "'"}) {
    if (!is_attribute || !take_prefix(text, quote)) continue;
    take_suffix(text, quote);
    return trim(text);
  }
  return text;
}

// In both functions `text` starts with "<", `may_grow` says whether more may follow, and offsets are into
// `text`.
XmlTag element_tag(std::string_view text, bool may_grow, const CallFormat& format) {
  using enum XmlTag::Kind;
  const std::size_t stop = text.find_first_of("<>\n", 1);
  const bool is_whole = stop != std::string_view::npos;
  const bool has_bracket = is_whole && text[stop] == '>';
  const std::size_t end = stop + has_bracket;
  may_grow &= !is_whole;

  std::string_view inside = trim_start(text.substr(1, stop - 1));
  for (const auto& [marker, kind] : {std::pair{format.open, Open}, {format.close, Close}}) {
    if (text.starts_with(marker)) return {kind, end};
    if (may_grow && marker.starts_with(text)) return {Unsettled};
  }
  const bool closes = take_prefix(inside, "/");
  const std::string_view function = format.syntax == CallSyntax::MiniMaxXml ? "invoke" : "function";
  for (const auto& [word, opening, closing] :
       {std::tuple{function, Function, FunctionEnd}, {"parameter", Parameter, ParameterEnd}}) {
    std::string_view rest = trim_start(inside);
    if (may_grow && (word.starts_with(rest) || rest.starts_with(word))) return {Unsettled};
    if (!is_whole || !take_prefix(rest, word)) continue;
    rest = trim(rest);
    if (closes && has_bracket && rest.empty()) return {closing, end};
    const std::string_view name = closes ? "" : name_in_tag(rest, format.syntax);
    if (!name.empty()) return {opening, end, name, !has_bracket};
  }
  return {Text};
}

XmlTag glm_tag(std::string_view text, bool may_grow, const CallFormat& format) {
  using enum XmlTag::Kind;
  std::string_view rest = text;
  bool ran_out = false;
  const auto take = [&](std::string_view marker) {
    ran_out |= match_start(rest, marker) == Match::Maybe;
    return take_prefix(rest, marker);
  };
  // A name ends at the next tag or line, and is empty if that has not come.
  const auto take_name = [&] {
    rest = trim_start(rest);
    const std::size_t stop = rest.find_first_of("<\n");
    ran_out |= stop == std::string_view::npos;
    if (stop == std::string_view::npos) return std::string_view();
    return trim_end(std::exchange(rest, rest.substr(stop)).substr(0, stop));
  };
  const auto take_after_spaces = [&](std::string_view marker) {
    rest = trim_start(rest);
    return take(marker);
  };
  const auto taken = [&] { return text.size() - rest.size(); };

  if (take(format.close)) return {FunctionEnd, taken()};
  if (take(kArgValueEnd)) return {ParameterEnd, taken()};
  if (take(format.open)) {
    const std::string_view name = take_name();
    if (!name.empty()) return {Function, taken(), name, name.find(' ') != std::string_view::npos};
  } else if (take(kArgKey)) {
    const std::string_view name = take_name();
    if (!name.empty() && take_after_spaces(kArgKeyEnd) && take_after_spaces(kArgValue))
      return {Parameter, taken(), name};
  }
  return {ran_out && may_grow ? Unsettled : Text};
}

}  // namespace

XmlTag xml_tag_at(const CallInput& input, const CallFormat& format, std::size_t start) {
  using enum XmlTag::Kind;
  const std::string_view text = std::string_view(input.text).substr(start, kMaxTagBytes);
  if (text.empty()) return {input.ending ? EndOfText : Unsettled};
  if (text[0] != '<') return {Text};
  const bool may_grow = !input.ending && text.size() < kMaxTagBytes;
  XmlTag tag = format.syntax == CallSyntax::GlmXml ? glm_tag(text, may_grow, format)
                                                   : element_tag(text, may_grow, format);
  tag.end += start;
  return tag;
}

XmlTag xml_tag_after(const CallInput& input, const CallFormat& format, const XmlTag& tag) {
  const std::string_view gap = std::string_view(input.text).substr(tag.end, kMaxGapBytes);
  const std::size_t spaces = gap.size() - trim_start(gap).size();
  return spaces == kMaxGapBytes ? XmlTag{XmlTag::Kind::Text} : xml_tag_at(input, format, tag.end + spaces);
}

}  // namespace moesaic
