#include "text/parsers/xml/xml_tags.h"

#include <tuple>
#include <utility>

#include "core/text.h"
#include "text/schema/schema_options.h"

namespace moesaic {
namespace {

using namespace scanning;

// A reader looks past this much white space for the next tag.
constexpr std::size_t kMaxGapBytes = 64;

// Returns K from `=K`, and an empty string from any other text.
std::string_view assigned_name(std::string_view text) {
  text = trim_start(text);
  return take_prefix(text, "=") ? trim_start(text) : "";
}

// Removes the attribute from the end of a tag's text, if it is there.
std::optional<bool> take_string_attribute(std::string_view& text) {
  const std::size_t start = text.rfind(" string=\"");
  if (start == text.npos) return std::nullopt;
  return std::exchange(text, trim_end(text.substr(0, start))).substr(start) == R"( string="true")";
}

// In both functions `text` starts with "<", `may_grow` says whether more may follow, and offsets are into
// `text`.
XmlTag element_tag(std::string_view text, bool may_grow, const CallFormat& format) {
  using enum XmlTag::Kind;
  const std::size_t stop = text.find_first_of(kXmlTagEnds, 1);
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
  if (!take_prefix(inside, format.mark))
    return {may_grow && format.mark.starts_with(inside) ? Unsettled : Text};
  const bool is_qwen = format.syntax == CallSyntax::QwenXml;
  const std::string_view function = is_qwen ? "function" : "invoke";
  for (const auto& [word, opening, closing] :
       {std::tuple{function, Function, FunctionEnd}, {"parameter", Parameter, ParameterEnd}}) {
    std::string_view rest = trim_start(inside);
    if (may_grow && (word.starts_with(rest) || rest.starts_with(word))) return {Unsettled};
    if (!is_whole || !take_prefix(rest, word)) continue;
    rest = trim(rest);
    if (closes && has_bracket && rest.empty()) return {closing, end};
    const auto is_string = format.syntax == CallSyntax::Dsml ? take_string_attribute(rest) : std::nullopt;
    const std::string_view name = closes ? "" : is_qwen ? assigned_name(rest) : name_attribute(rest);
    if (!name.empty()) return {opening, end, name, !has_bracket, is_string};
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

std::string_view name_attribute(std::string_view text) {
  if (!take_prefix(text, "name")) return {};
  text = assigned_name(text);
  for (const std::string_view quote : {"\"", "'"}) {
    if (!take_prefix(text, quote)) continue;
    take_suffix(text, quote);
    return trim(text);
  }
  return text;
}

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
