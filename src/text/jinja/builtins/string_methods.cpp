#include <algorithm>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/builtins/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja {
namespace {

// A Search holds the arguments of a method such as `find(needle, start, end)`.
struct Search {
  Value needle;
  // The region is absent if `start` is beyond the string, where even "" is not found.
  std::optional<Value> region;
  std::int64_t start;
};

Search bind_search(const Value& string, const Arguments& arguments) {
  const auto [needle, start, end] = arguments.bind({{"sub"}, {"start", kNone}, {"end", kNone}});
  if (start.is(Kind::None) && end.is(Kind::None)) return {needle, string, 0};
  const std::int64_t length = string.length(), first = start.is(Kind::None) ? 0 : start.index();
  if (first > length) return {needle, std::nullopt, first};
  return {needle, get_slice(string, start, end, kNone),
          first < 0 ? std::max<std::int64_t>(first + length, 0) : first};
}

template <Side from>
Value find(const Value& string, const Arguments& arguments) {
  const auto [needle, region, start] = bind_search(string, arguments);
  if (!region) return -1;
  const std::size_t offset =
      (from == Side::Front ? find_text : find_last_text)(region->text(), needle.text());
  return offset == npos ? Value(-1) : Value(start + utf8::count(region->text().substr(0, offset)));
}

template <Side from>
Value index(const Value& string, const Arguments& arguments) {
  const Value position = find<from>(string, arguments);
  if (position.integer() < 0) fail("substring not found");
  return position;
}

Value count(const Value& string, const Arguments& arguments) {
  const auto [needle, region, start] = bind_search(string, arguments);
  if (!region) return 0;
  if (needle.text().empty()) return region->length() + 1;
  std::string_view rest = region->text();
  for (std::size_t total = 0;; ++total) {
    const std::size_t offset = find_text(rest, needle.text());
    if (offset == npos) return total;
    rest.remove_prefix(offset + needle.text().size());
  }
}

bool has_affix(std::string_view text, std::string_view affix, Side side) {
  spend_on_text(affix.size());
  return side == Side::Front ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value has_any_affix(const Value& string, const Arguments& arguments) {
  const auto [needle, region, start] = bind_search(string, arguments);
  for (const Value& affix : needle.is_tuple() ? needle.items() : std::span(&needle, 1)) {
    if (region && has_affix(region->text(), affix.text(), side)) return true;
  }
  return false;
}

template <Side side>
Value remove_affix(const Value& string, const Arguments& arguments) {
  const auto [affix] = arguments.bind({{"affix"}});
  const std::string_view text = string.text();
  const std::size_t size = has_affix(text, affix.text(), side) ? affix.text().size() : 0;
  return string.substring(text.substr(side == Side::Front ? size : 0, text.size() - size));
}

template <Side side>
Value strip_method(const Value& string, const Arguments& arguments) {
  return strip(string, arguments.bind({{"chars", kNone}})[0], side);
}

template <Side from>
Value split_method(const Value& string, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", kNone}, {"maxsplit", -1}});
  return Value::list(split(string, separator, limit.index(), from));
}

template <Side from>
Value partition(const Value& string, const Arguments& arguments) {
  const auto [separator] = arguments.bind({{"sep"}});
  const std::vector<Value> parts = split(string, separator.text(), 1, from);
  if (parts.size() == 2) return Value::tuple({parts[0], separator, parts[1]});
  return from == Side::Front ? Value::tuple({string, "", ""}) : Value::tuple({"", "", string});
}

template <Side side>
Value pad_method(const Value& string, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind({{"width"}, {"fillchar", " "}});
  if (fill.length() != 1) fail("the fill character must be exactly one character long");
  return pad(string, width.index(), fill.text(), side);
}

Value zfill(const Value& string, const Arguments& arguments) {
  const auto [width] = arguments.bind({{"width"}});
  const std::string_view text = string.text();
  const int sign = text.starts_with('-') || text.starts_with('+');
  const Value digits = pad(string.substring(text.substr(sign)), width.index() - sign, "0", Side::Front);
  return string.substring(text.substr(0, sign)).extended(digits);
}

Value expandtabs(const Value& string, const Arguments& arguments) {
  const std::int64_t tab = arguments.bind({{"tabsize", 8}})[0].index();
  TextBuilder out;
  std::int64_t column = 0;
  for (const Value& character : string.iterate()) {
    if (character.text() == "\t") {
      if (tab > 0) out.repeat(" ", tab - column % tab);
      column = 0;
    } else {
      out << character.text();
      column = character.text() == "\n" || character.text() == "\r" ? 0 : column + 1;
    }
  }
  return Value(out.take()).as(string.kind());
}

// Markup escapes the plain strings that are inserted into it.
Value taken_into(const Value& string, const Value& part) {
  return string.is(Kind::Markup) ? escape(part) : part;
}

Value join(const Value& string, const Arguments& arguments) {
  TextBuilder out;
  std::string_view separator;
  for (const Value& item : arguments.bind({{"iterable"}})[0].iterate()) {
    out << std::exchange(separator, string.text()) << taken_into(string, item).text();
  }
  return Value(out.take()).as(string.kind());
}

Value replace_method(const Value& string, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(string, old.text(), taken_into(string, replacement).text(), limit.index());
}

Value splitlines(const Value& string, const Arguments& arguments) {
  return Value::list(split_lines(string, arguments.bind({{"keepends", false}})[0].truthy()));
}

Value format_map(const Value& string, const Arguments& arguments) {
  return format_with_braces(string, {.named = arguments.bind({{"mapping"}})[0].dict()});
}

template <std::string (*change)(std::string_view)>
Value cased(const Value& string) {
  return with_case(string, change);
}

template <bool (*in_class)(char32_t), bool if_empty = false>
Value all_in_class(const Value& string) {
  spend_on_text(string.text().size());
  for (std::string_view rest = string.text(); !rest.empty();) {
    if (!in_class(utf8::pop_front(rest))) return false;
  }
  return if_empty || string.truthy();
}

Value istitle(const Value& string) {
  return has_only_case(string.text(), is_cased) && with_case(string, to_title).text() == string.text();
}

constexpr Builtin kMethods[] = {
    {"capitalize", cased<capitalize>},
    {"casefold", cased<fold_case>},
    {"center", pad_method<Side::Both>},
    {"count", count},
    {"endswith", has_any_affix<Side::Back>},
    {"expandtabs", expandtabs},
    {"find", find<Side::Front>},
    {"format", format_with_braces},
    {"format_map", format_map},
    {"index", index<Side::Front>},
    {"isalnum", all_in_class<is_alphanumeric>},
    {"isalpha", all_in_class<is_letter>},
    {"isascii", [](const Value& s) -> Value { return s.length() == s.text().size(); }},
    {"isdecimal", all_in_class<is_decimal>},
    {"isdigit", all_in_class<is_digit>},
    {"islower", [](const Value& s) -> Value { return has_only_case(s.text(), is_lower); }},
    {"isnumeric", all_in_class<is_numeric>},
    {"isprintable", all_in_class<is_printable, true>},
    {"isspace", all_in_class<is_space>},
    {"istitle", istitle},
    {"isupper", [](const Value& s) -> Value { return has_only_case(s.text(), is_upper); }},
    {"join", join},
    {"ljust", pad_method<Side::Back>},
    {"lower", cased<to_lower>},
    {"lstrip", strip_method<Side::Front>},
    {"partition", partition<Side::Front>},
    {"removeprefix", remove_affix<Side::Front>},
    {"removesuffix", remove_affix<Side::Back>},
    {"replace", replace_method},
    {"rfind", find<Side::Back>},
    {"rindex", index<Side::Back>},
    {"rjust", pad_method<Side::Front>},
    {"rpartition", partition<Side::Back>},
    {"rsplit", split_method<Side::Back>},
    {"rstrip", strip_method<Side::Back>},
    {"split", split_method<Side::Front>},
    {"splitlines", splitlines},
    {"startswith", has_any_affix<Side::Front>},
    {"strip", strip_method<Side::Both>},
    {"swapcase", cased<swap_case>},
    {"title", cased<to_title>},
    {"upper", cased<to_upper>},
    {"zfill", zfill},
};

}  // namespace

std::span<const Builtin> string_methods() { return kMethods; }

}  // namespace moesaic::jinja
