#include "text/jinja/syntax/lexer.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/numbers.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

// Every line ends in "\n", except that the last one ends in nothing.
std::string normalize_newlines(std::string_view source) {
  std::string out;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") out += source[i] == '\r' ? '\n' : source[i];
  }
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Takes the '-' or '+' that may follow an opening delimiter, or else returns zero.
char take_sign(std::string_view& text) { return take(text, "-") ? '-' : take(text, "+") ? '+' : 0; }

// Takes a closing delimiter, with the white space that it swallows.
bool take_closing(std::string_view& text, std::string_view delimiter, bool trims_newline) {
  std::string_view rest = text;
  const char sign = take_sign(rest);
  if (!take(rest, delimiter) || (sign == '+' && !trims_newline)) return false;
  if (sign == '-') rest = trim_front(rest);
  if (!sign && trims_newline) take(rest, "\n");
  text = rest;
  return true;
}

// Takes the rest of a tag that holds just the word `name`.
bool take_bare_tag(std::string_view& text, std::string_view name, bool trims_newline) {
  std::string_view rest = trim_front(text);
  if (!take(rest, name)) return false;
  rest = trim_front(rest);
  if (!take_closing(rest, "%}", trims_newline)) return false;
  text = rest;
  return true;
}

// Takes digits, with single underscores between them.
bool take_digits(std::string_view& text, std::string_view digits = kDigits) {
  const auto digit_at = [&](std::size_t i) { return i < text.size() && digits.find(text[i]) != npos; };
  std::size_t size = 0;
  while (digit_at(size) || (size > 0 && digit_at(size + 1) && text[size] == '_')) ++size;
  text.remove_prefix(size);
  return size > 0;
}

// Takes what follows a backslash in a string, and returns what it stands for in Python.
std::string take_escape(std::string_view& text) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
  const char first = text.front();
  if (take(text, "\n")) return "";
  if (const std::size_t i = kLetters.find(first); i != npos) {
    text.remove_prefix(1);
    return {kMeanings[i]};
  }
  const bool octal = first >= '0' && first <= '7';
  const std::size_t wanted = octal ? 3 : first == 'x' ? 2 : first == 'u' ? 4 : first == 'U' ? 8 : 0;
  if (wanted == 0) return "\\";
  if (!octal) text.remove_prefix(1);
  std::string_view digits = text.substr(0, wanted);
  digits = digits.substr(0, digits.find_first_not_of(octal ? "01234567" : kHexDigits));
  if (!octal && digits.size() < wanted) fail("truncated \\{} escape in a string", first);
  text.remove_prefix(digits.size());
  return utf8::encode(static_cast<char32_t>(*parse_integer(digits, octal ? 8 : 16)));
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source), counted_(source.data()) {}

  std::vector<Token> run() {
    try {
      while (!rest_.empty()) read_text_and_tag();
    } catch (const Error& error) {
      fail_at_line(line(), error.what());
    }
    emit(TokenKind::End, "");
    return std::move(tokens_);
  }

 private:
  int line() {
    line_ += std::count(counted_, rest_.data(), '\n');
    counted_ = rest_.data();
    return line_;
  }

  void emit(TokenKind kind, std::string_view text, Value number = {}) {
    tokens_.push_back({kind, line(), std::string(text), std::move(number)});
  }

  // Emits the next `size` bytes, less the white space that the tag after them swallows.
  void emit_text(std::size_t size, char sign, bool strips_indent) {
    std::string_view text = rest_.substr(0, size);
    if (sign == '-') {
      text = trim_back(text);
    } else if (!sign && strips_indent) {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || text.data() == source_.data() || text.data()[-1] == '\n';
      if (starts_line && trim_front(text.substr(last_line)).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(TokenKind::Text, text);
  }

  std::size_t find_opening() const {
    std::size_t at = rest_.find('{');
    while (at != npos && rest_.substr(at + 1, 1).find_first_of("{%#") == npos) at = rest_.find('{', at + 1);
    return at;
  }

  void read_text_and_tag() {
    const std::size_t opening = find_opening();
    if (opening == npos) {
      emit(TokenKind::Text, rest_);
      rest_.remove_prefix(rest_.size());
      return;
    }
    const char type = rest_[opening + 1];
    std::string_view inside = rest_.substr(opening + 2);
    emit_text(opening, take_sign(inside), type != '{');
    rest_ = inside;
    if (type == '#') {
      skip_comment();
    } else if (type == '{') {
      emit(TokenKind::OutputBegin, "{{");
      read_code(TokenKind::OutputEnd, "}}");
    } else if (take_bare_tag(rest_, "raw", false)) {
      read_raw();
    } else {
      emit(TokenKind::TagBegin, "{%");
      read_code(TokenKind::TagEnd, "%}");
    }
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == npos) fail("missing end of comment tag");
    const bool has_sign = end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+');
    rest_.remove_prefix(end - has_sign);
    take_closing(rest_, "#}", true);
  }

  void read_raw() {
    for (std::size_t at = rest_.find("{%"); at != npos; at = rest_.find("{%", at + 1)) {
      std::string_view inside = rest_.substr(at + 2);
      const char sign = take_sign(inside);
      if (!take_bare_tag(inside, "endraw", true)) continue;
      emit_text(at, sign, true);
      rest_ = inside;
      return;
    }
    fail("missing end of raw directive");
  }

  void read_code(TokenKind end, std::string_view delimiter) {
    // Within brackets, "}}" closes two dicts. The parser checks that the brackets match.
    int open_brackets = 0;
    while (!(rest_ = trim_front(rest_)).empty()) {
      if (std::string_view after = rest_;
          open_brackets <= 0 && take_closing(after, delimiter, end == TokenKind::TagEnd)) {
        emit(end, delimiter);
        rest_ = after;
        return;
      }
      const char c = rest_.front();
      open_brackets += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
      if (c == '"' || c == '\'') {
        read_string();
      } else if (kDigits.find(c) != npos) {
        read_number();
      } else if (!read_name()) {
        read_symbol();
      }
    }
  }

  void read_string() {
    const std::string_view quote = rest_.substr(0, 1);
    std::string_view rest = rest_.substr(1);
    std::string text;
    while (!take(rest, quote)) {
      if (rest.size() < 2) fail("a string is never closed");
      text += take(rest, "\\") ? take_escape(rest) : utf8::encode(utf8::pop_front(rest));
    }
    emit(TokenKind::String, text);
    rest_ = rest;
  }

  void read_number() {
    std::string_view rest = rest_;
    bool is_float = false;
    if (rest.starts_with('0') && rest.substr(1, 1).find_first_of("xXoObB") != npos) {
      rest.remove_prefix(2);
      take_digits(rest, kHexDigits);
    } else {
      take_digits(rest);
      // After a dot, as in `rows.0.1`, digits are an index.
      if (rest_.data()[-1] != '.') {
        if (std::string_view after = rest; take(after, ".") && take_digits(after)) {
          rest = after;
          is_float = true;
        }
        if (std::string_view after = rest; take(after, "e") || take(after, "E")) {
          take_sign(after);
          if (take_digits(after)) {
            rest = after;
            is_float = true;
          }
        }
      }
    }
    const std::string_view text(rest_.data(), rest.data());
    if (is_float) {
      emit(TokenKind::Number, text, *parse_float(text));
    } else {
      const std::optional<Integer> number = parse_integer(text, 0);
      if (!number) fail("invalid number '{}'", text);
      emit(TokenKind::Number, text, *number);
    }
    rest_ = rest;
  }

  bool read_name() {
    const char* start = rest_.data();
    for (std::string_view rest = rest_; !rest.empty(); rest_ = rest) {
      const char32_t c = utf8::pop_front(rest);
      if (c != '_' && !is_alphanumeric(c)) break;
    }
    if (rest_.data() == start) return false;
    emit(TokenKind::Name, {start, rest_.data()});
    return true;
  }

  void read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (take(rest_, pair)) return emit(TokenKind::Symbol, pair);
    }
    const std::string_view symbol = rest_.substr(0, utf8::byte_offset(rest_, 1));
    if (symbol.find_first_of("+-*/%~[](){}<>=.:|,") == npos) fail("unexpected character '{}'", symbol);
    emit(TokenKind::Symbol, symbol);
    rest_.remove_prefix(1);
  }

  std::string_view source_;
  std::string_view rest_;
  // `line_` is the line of the byte at `counted_`.
  const char* counted_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    fail("chat template: its size exceeded the limit of {} bytes", kMaxSourceBytes);
  if (!utf8::is_valid(source)) fail("chat template: the text is not valid UTF-8");
  return Lexer(normalize_newlines(source)).run();
}

void fail_at_line(int line, std::string_view reason) {
  // A reason can quote the conversation, or be whatever the template gave to `raise_exception`.
  constexpr std::size_t kMaxReasonCodePoints = 1000;
  std::string one_line(reason.substr(0, utf8::byte_offset(reason, kMaxReasonCodePoints)));
  std::replace_if(one_line.begin(), one_line.end(), [](char c) { return c == '\n' || c == '\r'; }, ' ');
  fail("chat template, line {}: {}", line, one_line);
}

}  // namespace moesaic::jinja
