#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/dict.h"
#include "text/jinja/operators.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja {
namespace {

// Writes `text`, with each code point for which `replacement` gives any text replaced by it.
template <typename Replacement>
void write_escaped(TextBuilder& out, std::string_view text, Replacement replacement) {
  const char* written = text.data();
  while (!text.empty()) {
    const char* start = text.data();
    const std::string escaped = replacement(static_cast<std::uint32_t>(utf8::pop_front(text)));
    if (escaped.empty()) continue;
    out << std::string_view(written, start) << escaped;
    written = text.data();
  }
  out << std::string_view(written, text.data());
}

// Returns the escape that Python's strings and JSON's have in common for `c`, or an empty string.
std::string backslash_escape(std::uint32_t c, char quote) {
  switch (c) {
    case '\n': return "\\n";
    case '\r': return "\\r";
    case '\t': return "\\t";
    case '\\': return "\\\\";
    default: return c == static_cast<std::uint32_t>(quote) ? std::string{'\\', quote} : std::string();
  }
}

// fmt picks the same shortest digits as Python, and turns to an exponent at the same sizes.
std::string float_repr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

void write_quoted(TextBuilder& out, std::string_view text) {
  const std::string_view quote = text.find('\'') != text.npos && text.find('"') == text.npos ? "\"" : "'";
  out << quote;
  write_escaped(out, text, [&](std::uint32_t c) {
    std::string escaped = backslash_escape(c, quote[0]);
    if (!escaped.empty() || is_printable(c)) return escaped;
    if (c <= 0xFF) return fmt::format("\\x{:02x}", c);
    return c <= 0xFFFF ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
  });
  out << quote;
}

void write_repr(TextBuilder& out, const Value& value);

void write_items(TextBuilder& out, std::string_view open, const Value& array, std::string_view close) {
  std::string_view separator;
  out << open;
  for (const Value& item : array.items()) write_repr(out << std::exchange(separator, ", "), item);
  out << close;
}

void write_dict(TextBuilder& out, const Dict& dict) {
  std::string_view separator;
  out << "{";
  for (const auto& [key, value] : dict) {
    write_repr(out << std::exchange(separator, ", "), key);
    write_repr(out << ": ", value);
  }
  out << "}";
}

// A range keeps only its items, so this prints the simplest call that gives them.
std::string range_repr(std::span<const Value> items) {
  if (items.empty()) return "range(0, 0)";
  const Integer first = items.front().integer(), last = items.back().integer();
  const Integer step = items.size() > 1 ? items[1].integer() - first : 1;
  if (step == 1) return fmt::format("range({}, {})", first, last + 1);
  return fmt::format("range({}, {}, {})", first, last + (step > 0 ? 1 : -1), step);
}

void write_repr(TextBuilder& out, const Value& value) {
  const DepthGuard guard;  // A namespace can hold itself.
  switch (value.kind()) {
    case Kind::Undefined: out << "Undefined"; break;
    case Kind::None: out << "None"; break;
    case Kind::Bool: out << (value.truthy() ? "True" : "False"); break;
    case Kind::Int: out << fmt::format("{}", value.integer()); break;
    case Kind::Float: out << float_repr(value.number()); break;
    case Kind::String: write_quoted(out, value.text()); break;
    case Kind::Markup:
      write_quoted(out << "Markup(", value.text());
      out << ")";
      break;
    case Kind::List: write_items(out, "[", value, "]"); break;
    case Kind::Tuple:
    case Kind::Group: write_items(out, "(", value, value.length() == 1 ? ",)" : ")"); break;
    case Kind::Range: out << range_repr(value.items()); break;
    case Kind::DictKeys:
    case Kind::DictValues:
    case Kind::DictItems: write_items(out << value.type_name(), "([", value, "])"); break;
    case Kind::Generator: out << "<generator object>"; break;
    case Kind::Dict: write_dict(out, value.dict()); break;
    case Kind::Object: out << value.object()->repr(); break;
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    if (value.is_string()) {
      write_string(value.text());
    } else if (value.is_list_or_tuple()) {
      const auto items = value.items();
      write_container("[", items.size(), "]", [&](std::size_t i) { write(items[i]); });
    } else if (value.is(Kind::Dict)) {
      write_object(value.dict());
    } else {
      out_ << scalar(value);
    }
  }

  std::string take() { return out_.take(); }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::None)) return "null";
    if (value.is(Kind::Bool)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) fail("Object of type {} is not JSON serializable", value.type_name());
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return repr(value);
  }

  void write_string(std::string_view text) {
    out_ << "\"";
    write_escaped(out_, text, [&](std::uint32_t c) -> std::string {
      if (c == '\b') return "\\b";
      if (c == '\f') return "\\f";
      std::string escaped = backslash_escape(c, '"');
      if (!escaped.empty() || (c >= ' ' && (c <= '~' || !style_.ensure_ascii))) return escaped;
      if (c <= 0xFFFF) return fmt::format("\\u{:04x}", c);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
    });
    out_ << "\"";
  }

  void write_object(const Dict& dict) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](auto* a, auto* b) { return compare(a->key, b->key) < 0; });
    }
    write_container("{", entries.size(), "}", [&](std::size_t i) {
      const auto& [key, value] = *entries[i];
      write_string(key.is_string() ? key.text() : scalar(key));
      out_ << style_.key_separator;
      write(value);
    });
  }

  template <typename WriteItem>
  void write_container(std::string_view open, std::size_t count, std::string_view close,
                       WriteItem write_item) {
    out_ << open;
    ++level_;
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0) out_ << style_.item_separator;
      start_line();
      write_item(i);
    }
    --level_;
    if (count > 0) start_line();
    out_ << close;
  }

  void start_line() {
    if (style_.indent) (out_ << "\n").repeat(*style_.indent, level_);
  }

  const JsonStyle& style_;
  TextBuilder out_;
  int level_ = 0;
};

}  // namespace

Value stringify(const Value& value) {
  if (value.is_string()) return value;
  return value.is(Kind::Undefined) ? std::string() : repr(value);
}

std::string repr(const Value& value) {
  TextBuilder out;
  write_repr(out, value);
  return out.take();
}

Value escape(const Value& value) {
  if (value.is(Kind::Markup)) return value;
  TextBuilder out;
  write_escaped(out, stringify(value).text(), [](std::uint32_t c) {
    switch (c) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '"': return "&#34;";
      case '\'': return "&#39;";
      default: return "";
    }
  });
  return Value(out.take()).as(Kind::Markup);
}

std::string dump_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

}  // namespace moesaic::jinja
