#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja {
namespace {

std::string reversed_bytes(std::string_view text) {
  spend_on_text(text.size());
  return {text.rbegin(), text.rend()};
}

void push_part(std::vector<Value>& parts, const Value& string, std::string_view part) {
  check_list_size(parts.size() + 1);
  parts.push_back(string.substring(part));
}

// Removes code points from one end of `text` while they pass the test, and returns what it removed.
template <typename Test>
std::string_view take_while(std::string_view& text, Side end, Test test) {
  const std::string_view whole = text;
  for (std::string_view rest = text;
       !rest.empty() && test(end == Side::Front ? utf8::pop_front(rest) : utf8::pop_back(rest));) {
    text = rest;
  }
  const std::size_t taken = whole.size() - text.size();
  spend_on_text(taken);
  return whole.substr(end == Side::Front ? 0 : text.size(), taken);
}

std::vector<Value> split_at_spaces(const Value& string, std::int64_t limit, Side from) {
  std::vector<Value> parts;
  for (std::string_view rest = string.text();; --limit) {
    take_while(rest, from, is_space);
    if (rest.empty()) return parts;
    push_part(parts, string, take_while(rest, from, [&](char32_t c) { return limit == 0 || !is_space(c); }));
  }
}

std::vector<Value> split_at_text(const Value& string, std::string_view separator, std::int64_t limit,
                                 Side from) {
  if (separator.empty()) fail("empty separator");
  const std::string_view text = string.text();
  // Searching from the back is searching the mirror image from the front.
  const bool mirrored = from == Side::Back;
  const std::string mirrored_text = mirrored ? reversed_bytes(text) : "";
  const std::string needle = mirrored ? reversed_bytes(separator) : std::string(separator);
  const std::string_view haystack = mirrored ? mirrored_text : text;
  std::vector<Value> parts;
  for (std::size_t start = 0;; --limit) {
    const std::size_t found = limit == 0 ? npos : find_text(haystack.substr(start), needle);
    const std::size_t size = std::min(found, text.size() - start);
    push_part(parts, string, text.substr(mirrored ? text.size() - start - size : start, size));
    if (found == npos) return parts;
    start += size + needle.size();
  }
}

}  // namespace

// memmem takes linear time where string_view::find can take quadratic.
std::size_t find_text(std::string_view text, std::string_view needle) {
  const void* found = memmem(text.data(), text.size(), needle.data(), needle.size());
  const std::size_t offset = found ? static_cast<const char*>(found) - text.data() : npos;
  spend_on_text(std::min(offset, text.size()) + needle.size());
  return offset;
}

std::size_t find_last_text(std::string_view text, std::string_view needle) {
  const std::size_t offset = find_text(reversed_bytes(text), reversed_bytes(needle));
  return offset == npos ? npos : text.size() - offset - needle.size();
}

Value strip(const Value& string, const Value& characters, Side side) {
  const bool spaces = characters.is(Kind::None);
  std::u32string set;
  if (!spaces) {
    spend_steps(characters.text().size());
    for (std::string_view rest = characters.text(); !rest.empty();) set += utf8::pop_front(rest);
    std::sort(set.begin(), set.end());
  }
  const auto unwanted = [&](char32_t c) {
    return spaces ? is_space(c) : std::binary_search(set.begin(), set.end(), c);
  };
  std::string_view text = string.text();
  if (side != Side::Back) take_while(text, Side::Front, unwanted);
  if (side != Side::Front) take_while(text, Side::Back, unwanted);
  return string.substring(text);
}

std::vector<Value> split(const Value& string, const Value& separator, std::int64_t limit, Side from) {
  std::vector<Value> parts = separator.is(Kind::None) ? split_at_spaces(string, limit, from)
                                                      : split_at_text(string, separator.text(), limit, from);
  if (from == Side::Back) std::reverse(parts.begin(), parts.end());
  return parts;
}

std::vector<Value> split_lines(const Value& string, bool keep_ends) {
  std::vector<Value> lines;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const std::string_view line = take_while(rest, Side::Front, [](char32_t c) { return !is_line_break(c); });
    if (!rest.empty() && utf8::pop_front(rest) == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    push_part(lines, string, keep_ends ? std::string_view(line.data(), rest.data()) : line);
  }
  return lines;
}

Value replace(const Value& string, std::string_view old, std::string_view replacement, std::int64_t limit) {
  TextBuilder out;
  std::string_view rest = string.text();
  // Empty text is found before every code point, and at the end.
  for (bool first = true; limit != 0 && (first || !rest.empty()); first = false, --limit) {
    const std::size_t found = old.empty() ? utf8::byte_offset(rest, first ? 0 : 1) : find_text(rest, old);
    if (found == npos) break;
    out << rest.substr(0, found) << replacement;
    rest.remove_prefix(found + old.size());
  }
  return Value((out << rest).take()).as(string.kind());
}

Value pad(const Value& string, std::int64_t width, std::string_view fill, Side side) {
  const std::int64_t missing = width - static_cast<std::int64_t>(string.length());
  if (missing <= 0) return string;
  // Python puts the extra fill character in front if the width is odd.
  const std::int64_t in_front = side == Side::Both    ? missing / 2 + (missing & width & 1)
                                : side == Side::Front ? missing
                                                      : 0;
  TextBuilder out;
  out.repeat(fill, in_front);
  out << string.text();
  out.repeat(fill, missing - in_front);
  return Value(out.take()).as(string.kind());
}

Value with_case(const Value& string, std::string (*change)(std::string_view)) {
  spend_steps(string.length());
  return Value(change(string.text())).as(string.kind());
}

bool has_only_case(std::string_view text, bool (*wanted)(char32_t)) {
  take_while(text, Side::Front, [](char32_t c) { return !is_cased(c); });
  if (text.empty()) return false;
  take_while(text, Side::Front, [&](char32_t c) { return !is_cased(c) || wanted(c); });
  return text.empty();
}

}  // namespace moesaic::jinja
