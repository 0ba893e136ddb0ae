#include "text/jinja/builtins/formatting.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace moesaic::jinja {
namespace {

// A float has no digits to show beyond this precision.
constexpr std::int64_t kMaxNumberPrecision = 1100;

// A Spec says how to write one field. A zero stands for an option that was not given.
struct Spec {
  std::string fill = " ";
  char align = 0;  // one of "<>^", or '=' to pad between sign and digits
  char sign = 0;
  bool alternate = false;
  std::int64_t width = 0;
  char grouping = 0;
  std::int64_t precision = -1;
  char type = 0;
};

bool is_among(char c, std::string_view set) { return set.find(c) != set.npos; }

// Removes and returns the first character if it is in `set`, else returns zero.
char take_one_of(std::string_view& text, std::string_view set) {
  if (text.empty() || !is_among(text.front(), set)) return 0;
  return std::exchange(text, text.substr(1)).front();
}

std::string_view take_until(std::string_view& text, std::string_view set) {
  const std::size_t size = std::min(text.find_first_of(set), text.size());
  return std::exchange(text, text.substr(size)).substr(0, size);
}

std::int64_t take_count(std::string_view& text) {
  std::int64_t count = 0;
  while (const char digit = take_one_of(text, "0123456789")) {
    count = count * 10 + (digit - '0');
    check_string_size(count);
  }
  return count;
}

std::string aligned(std::string_view prefix, std::string_view body, const Spec& spec, char default_align) {
  const char align = spec.align ? spec.align : default_align;
  const std::int64_t missing = spec.width - static_cast<std::int64_t>(prefix.size() + utf8::count(body));
  TextBuilder out;
  out.repeat(spec.fill, align == '>' ? missing : align == '^' ? missing / 2 : 0);
  out << prefix;
  out.repeat(spec.fill, align == '=' ? missing : 0);
  out << body;
  out.repeat(spec.fill, align == '<' ? missing : align == '^' ? missing - missing / 2 : 0);
  return out.take();
}

std::string format_text(std::string_view text, const Spec& spec) {
  return aligned("", spec.precision < 0 ? text : text.substr(0, utf8::byte_offset(text, spec.precision)),
                 spec, '<');
}

std::string format_runtime(const std::string& options, auto magnitude) {
  return fmt::format(fmt::runtime("{:" + options + "}"), magnitude);
}

std::string float_digits(double magnitude, const Spec& spec) {
  if (!spec.type && spec.precision < 0) return repr(magnitude);
  const std::int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  if (spec.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  if (spec.type)
    return format_runtime(fmt::format("{}.{}{}", spec.alternate ? "#" : "", precision, spec.type), magnitude);
  // This works like 'g', but a whole number keeps ".0" if the precision allows that digit, and takes an
  // exponent if not.
  std::string digits = fmt::format("{:.{}g}", magnitude, precision);
  if (digits.find_first_of(".en") != digits.npos) return digits;
  if (std::ssize(digits) < precision) return digits + ".0";
  const std::string significant = digits.substr(0, digits.find_last_not_of('0') + 1);
  return fmt::format("{:.{}e}", magnitude, std::max<std::size_t>(significant.size(), 1) - 1);
}

std::string grouped(std::string_view digits, const Spec& spec) {
  const bool decimal = !is_among(spec.type, "boxX");
  const std::size_t whole =
      decimal ? std::min(digits.find_first_not_of("0123456789"), digits.size()) : digits.size();
  std::string out;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    if (i > 0 && i < whole && (whole - i) % (decimal ? 3 : 4) == 0) out += spec.grouping;
    out += digits[i];
  }
  return out;
}

std::string format_number(const Value& value, const Spec& spec) {
  if (spec.precision > kMaxNumberPrecision)
    fail("a precision exceeded the limit of {} digits", kMaxNumberPrecision);
  if (spec.type == 'c')
    return aligned("", utf8::encode(std::min<std::uint64_t>(value.index(), UINT32_MAX)), spec, '>');
  const bool negative = std::signbit(value.number()) && !std::isnan(value.number());
  std::string prefix = negative ? "-" : is_among(spec.sign, "+ ") ? std::string{spec.sign} : "";
  std::string digits;
  if (is_among(spec.type, "bdoxX") || (!spec.type && value.is_integer())) {
    digits = format_runtime({spec.type ? spec.type : 'd'}, (negative ? negate(value) : value).integer());
    digits.insert(0, std::max<std::int64_t>(spec.precision - std::ssize(digits), 0), '0');
    if (spec.alternate && is_among(spec.type, "boxX")) prefix += {'0', spec.type};
  } else if (!spec.type || is_among(spec.type, "eEfFgG%")) {
    digits = float_digits(std::fabs(value.number()), spec);
  } else {
    fail("unknown format code '{}' for a number", spec.type);
  }
  spend_steps(digits.size());
  return aligned(prefix, spec.grouping ? grouped(digits, spec) : digits, spec, '>');
}

class PercentFormatter {
 public:
  PercentFormatter(const Value& pattern, const Value& operand)
      : pattern_(pattern),
        operand_(operand),
        rest_(pattern.text()),
        values_(operand.is_tuple() ? operand.items() : std::span(&operand, 1)) {}

  Value format() {
    TextBuilder out;
    while (!rest_.empty()) {
      out << take_until(rest_, "%");
      if (take_one_of(rest_, "%")) out << (take_one_of(rest_, "%") ? "%" : field());
    }
    // Whatever can be subscripted might be meant for "%(name)s", and may go unused.
    const bool may_be_mapping =
        operand_.is(Kind::Dict) || operand_.is(Kind::List) || operand_.is(Kind::Undefined);
    if (!values_.empty() && !may_be_mapping) fail("not all arguments converted during string formatting");
    return Value(out.take()).as(pattern_.kind());
  }

 private:
  const Value& next_value() {
    if (values_.empty()) fail("not enough arguments for format string");
    return std::exchange(values_, values_.subspan(1)).front();
  }

  const Value* named_value() {
    if (!take_one_of(rest_, "(")) return nullptr;
    const std::string_view name = take_until(rest_, ")");
    const Value* value = operand_.dict().find_name(name);
    if (!take_one_of(rest_, ")") || !value) fail("the format names '{}', which was not given", name);
    return value;
  }

  std::int64_t count() { return take_one_of(rest_, "*") ? next_value().index() : take_count(rest_); }

  std::string field() {
    const Value* named = named_value();
    Spec spec{.align = '>'};
    bool zeros = false;
    while (const char flag = take_one_of(rest_, "-+ #0")) {
      if (flag == '-') spec.align = '<';
      if (flag == '+' || (flag == ' ' && !spec.sign)) spec.sign = flag;
      spec.alternate |= flag == '#';
      zeros |= flag == '0';
    }
    spec.width = count();
    if (spec.width < 0) spec.align = '<';
    spec.width = std::abs(spec.width);
    if (take_one_of(rest_, ".")) spec.precision = count();
    spec.type = take_one_of(rest_, "srcdiuoxXeEfFgG");
    if (!spec.type) fail("unsupported or missing format character after '%'");

    const Value& value = named ? *named : next_value();
    if (is_among(spec.type, "sr") || (spec.type == 'c' && value.is_string())) {
      const Value text = spec.type == 'r' ? Value(repr(value)) : stringify(value);
      return format_text((pattern_.is(Kind::Markup) ? escape(text) : text).text(), spec);
    }
    if (zeros && spec.align != '<') {
      spec.fill = "0";
      spec.align = '=';
    }
    if (!is_among(spec.type, "diu")) return format_number(value, spec);
    spec.type = 'd';
    return format_number(value.is_integer() ? value : truncate_to_integer(value.number()), spec);
  }

  const Value& pattern_;
  const Value& operand_;
  std::string_view rest_;
  std::span<const Value> values_;
};

Spec parse_spec(std::string_view text, bool for_number) {
  const std::string_view whole = text;
  Spec spec;
  std::string_view after_fill = text.substr(utf8::byte_offset(text, 1));
  spec.align = take_one_of(after_fill, "<>^=");
  const bool has_fill = spec.align;
  if (has_fill) {
    spec.fill = text.substr(0, utf8::byte_offset(text, 1));
    text = after_fill;
  } else {
    spec.align = take_one_of(text, "<>^=");
  }
  spec.sign = take_one_of(text, "+- ");
  spec.alternate = take_one_of(text, "#");
  if (!has_fill && take_one_of(text, "0")) {
    spec.fill = "0";
    if (!spec.align && for_number) spec.align = '=';
  }
  spec.width = take_count(text);
  spec.grouping = take_one_of(text, ",_");
  if (take_one_of(text, ".")) spec.precision = take_count(text);
  spec.type = take_one_of(text, for_number ? "bcdoxXeEfFgG%" : "s");
  if (!text.empty()) fail("invalid format specifier '{}'", whole);
  return spec;
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Arguments& arguments) : arguments_(arguments) {}

  std::string format(std::string_view rest, bool escaping) {
    const DepthGuard guard;
    TextBuilder out;
    while (!rest.empty()) {
      out << take_until(rest, "{}");
      const char brace = take_one_of(rest, "{}");
      if (!brace) break;
      if (const std::string doubled{brace}; take_one_of(rest, doubled)) {
        out << doubled;
      } else if (brace == '}') {
        fail("single '}}' encountered in format string");
      } else {
        out << field(take_field(rest), escaping).text();
      }
    }
    return out.take();
  }

 private:
  static std::string_view take_field(std::string_view& rest) {
    int open = 1;
    for (std::size_t i = 0; i < rest.size(); ++i) {
      open += (rest[i] == '{') - (rest[i] == '}');
      if (open == 0) return std::exchange(rest, rest.substr(i + 1)).substr(0, i);
    }
    fail("expected '}}' before the end of the format string");
  }

  static Value index_or_name(std::string_view text) {
    const bool digits = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
    return digits ? Value(take_count(text)) : Value(text);
  }

  const Value& argument(std::string_view name) {
    const Value key = name.empty() ? Value(next_position_++) : index_or_name(name);
    if (key.is_integer() && key.index() < std::ssize(arguments_.positional))
      return arguments_.positional[key.index()];
    const Value* value = arguments_.named.find(key);
    if (!value) fail("the format names argument {}, which was not given", repr(key));
    return *value;
  }

  Value field(std::string_view rest, bool escaping) {
    spend_on_text(rest.size());
    Value value = argument(take_until(rest, ".[!:"));
    while (const char accessor = take_one_of(rest, ".[")) {
      value = accessor == '.' ? get_attribute(value, take_until(rest, ".[!:"))
                              : get_item(value, index_or_name(take_until(rest, "]")));
      take_one_of(rest, "]");
    }
    if (take_one_of(rest, "!")) {
      const char conversion = take_one_of(rest, "rs");
      if (!conversion) fail("expected 'r' or 's' after '!' in a format string");
      value = conversion == 'r' ? Value(repr(value)) : stringify(value);
    }
    if (!rest.empty() && !take_one_of(rest, ":")) fail("expected ':' or '}}' in a format string");
    if (const std::string options = format(rest, false); !options.empty()) {
      const Spec spec = parse_spec(options, value.is_number());
      value = value.is_number() ? format_number(value, spec) : format_text(value.text(), spec);
    }
    return escaping ? escape(value) : stringify(value);
  }

  const Arguments& arguments_;
  std::size_t next_position_ = 0;
};

}  // namespace

Value format_with_percent(const Value& pattern, const Value& operand) {
  spend_on_text(pattern.text().size());
  return PercentFormatter(pattern, operand).format();
}

Value format_with_braces(const Value& pattern, const Arguments& arguments) {
  return Value(BraceFormatter(arguments).format(pattern.text(), pattern.is(Kind::Markup))).as(pattern.kind());
}

}  // namespace moesaic::jinja
