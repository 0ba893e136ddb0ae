#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/builtins/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja {
namespace {

template <std::string (*change)(std::string_view)>
Value cased_text(const Value& value) {
  return with_case(stringify(value), change);
}

// Unlike Python's `title`, this starts a word only after white space, a hyphen or an opening bracket.
std::string title_words(std::string_view text) {
  std::string out;
  for (bool at_start = true; !text.empty();) {
    const char32_t c = utf8::pop_front(text);
    out += (at_start ? to_upper : to_lower)(utf8::encode(c));
    at_start = is_space(c) || std::u32string_view(U"-({[<").find(c) != std::u32string_view::npos;
  }
  return out;
}

Value trim_filter(const Value& value, const Arguments& arguments) {
  return strip(stringify(value), arguments.bind({{"chars", kNone}})[0], Side::Both);
}

Value center(const Value& value, const Arguments& arguments) {
  return pad(stringify(value), arguments.bind({{"width", 80}})[0].index(), " ", Side::Both);
}

Value replace_filter(const Value& value, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", kNone}});
  return replace(stringify(value).as(Kind::String), stringify(old).text(), stringify(replacement).text(),
                 limit.is(Kind::None) ? -1 : limit.index());
}

Value format(const Value& value, const Arguments& arguments) {
  if (arguments.named.size() == 0)
    return format_with_percent(stringify(value), Value::tuple(arguments.positional));
  if (!arguments.positional.empty())
    fail("format() cannot take positional and keyword arguments at the same time");
  return format_with_percent(stringify(value), arguments.named);
}

// `width` is a string, or a number of spaces.
Value indentation(const Value& width) { return width.is_string() ? width : multiply(" ", width); }

Value indent(const Value& value, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const Value prefix = indentation(width);
  TextBuilder out;
  bool at_start = true;
  for (const Value& line : split_lines(add(value, "\n"), false)) {
    if (!at_start) out << "\n";
    if (at_start ? first.truthy() : blank.truthy() || line.truthy()) out << prefix.text();
    out << line.text();
    at_start = false;
  }
  return Value(out.take()).as(value.kind());
}

Value truncate(const Value& value, const Arguments& arguments) {
  const auto [length, cut_words, end, leeway] =
      arguments.bind({{"length", 255}, {"killwords", false}, {"end", "..."}, {"leeway", 5}});
  const std::int64_t kept = length.index() - static_cast<std::int64_t>(end.length());
  if (kept < 0) fail("truncate() expects a length of at least {}", end.length());
  if (static_cast<std::int64_t>(value.length()) <= length.index() + leeway.index()) return value;
  const Value head = get_slice(value, 0, kept, kNone);
  return add(cut_words.truthy() ? head : split(head, " ", 1, Side::Back).front(), end);
}

Value wordcount(const Value& value) {
  const Value string = stringify(value);
  spend_on_text(string.text().size());
  std::size_t words = 0;
  bool in_word = false;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const char32_t c = utf8::pop_front(rest);
    const bool was_in_word = std::exchange(in_word, is_alphanumeric(c) || c == '_');
    words += in_word && !was_in_word;
  }
  return words;
}

void write_url_quoted(TextBuilder& out, const Value& value, bool in_query) {
  const Value string = stringify(value);
  for (const char& byte : string.text()) {
    const auto c = static_cast<unsigned char>(byte);
    if ((c < 0x80 && is_alphanumeric(c)) || c == '_' || c == '.' || c == '-' || c == '~' ||
        (c == '/' && !in_query)) {
      out << std::string_view(&byte, 1);
    } else {
      out << (c == ' ' && in_query ? "+" : fmt::format("%{:02X}", c));
    }
  }
}

Value urlencode(const Value& value) {
  TextBuilder out;
  if (value.is_string() || !value.is_iterable()) {
    write_url_quoted(out, value, false);
    return out.take();
  }
  std::string_view separator;
  for (const Value& pair : (value.is(Kind::Dict) ? value.dict().view(Kind::DictItems) : value).iterate()) {
    const Items parts = pair.unpack(2);
    write_url_quoted(out << std::exchange(separator, "&"), parts[0], true);
    write_url_quoted(out << "=", parts[1], true);
  }
  return out.take();
}

Value xmlattr(const Value& value, const Arguments& arguments) {
  std::string_view separator = arguments.bind({{"autospace", true}})[0].truthy() ? " " : "";
  TextBuilder out;
  for (const auto& [name, item] : value.dict()) {
    spend_steps(1);
    if (item.is(Kind::None) || item.is(Kind::Undefined)) continue;
    if (name.text().find_first_of(" \t\n\r\f\v/>=") != std::string_view::npos)
      fail("invalid attribute name {}", repr(name));
    out << std::exchange(separator, " ") << escape(name).text() << "=\"" << escape(item).text() << "\"";
  }
  return out.take();
}

// This is transformers' tojson, which unlike Jinja's neither sorts keys nor escapes HTML.
Value tojson(const Value& value, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] = arguments.bind(
      {{"ensure_ascii", false}, {"indent", kNone}, {"separators", kNone}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (!width.is(Kind::None)) style.indent = indentation(width).text();
  const Items pair =
      (separators.is(Kind::None) ? Value::tuple({style.indent ? "," : ", ", ": "}) : separators).unpack(2);
  style.item_separator = pair[0].text();
  style.key_separator = pair[1].text();
  spend_on_text(style.indent.value_or("").size() + style.item_separator.size() + style.key_separator.size());
  return dump_json(value, style);
}

constexpr Builtin kTextFilters[] = {
    {"capitalize", cased_text<capitalize>},
    {"center", center},
    {"e", escape},
    {"escape", escape},
    {"forceescape", [](const Value& value) { return escape(stringify(value).as(Kind::String)); }},
    {"format", format},
    {"indent", indent},
    {"lower", cased_text<to_lower>},
    {"replace", replace_filter},
    {"safe", [](const Value& value) { return stringify(value).as(Kind::Markup); }},
    {"string", stringify},
    {"title", [](const Value& value) { return cased_text<title_words>(value).as(Kind::String); }},
    {"tojson", tojson},
    {"trim", trim_filter},
    {"truncate", truncate},
    {"upper", cased_text<to_upper>},
    {"urlencode", urlencode},
    {"wordcount", wordcount},
    {"xmlattr", xmlattr},
};

}  // namespace

std::span<const Builtin> text_filters() { return kTextFilters; }

}  // namespace moesaic::jinja
