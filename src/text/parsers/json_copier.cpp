#include "text/parsers/json_copier.h"

#include <fmt/core.h>

#include <cctype>
#include <string_view>
#include <utility>

#include "core/text.h"
#include "text/parsers/scanning.h"

namespace moesaic {
namespace {

using namespace scanning;

bool is_word_byte(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '-' || c == '+' || c == '.';
}

bool take_digits(std::string_view& text) {
  const std::size_t count = std::min(text.find_first_not_of("0123456789"), text.size());
  text.remove_prefix(count);
  return count > 0;
}

bool is_json_number(std::string_view text) {
  take_prefix(text, "-");
  if (!take_prefix(text, "0") && !take_digits(text)) return false;
  if (take_prefix(text, ".") && !take_digits(text)) return false;
  if (take_prefix(text, "e") || take_prefix(text, "E")) {
    if (!take_prefix(text, "+")) take_prefix(text, "-");
    if (!take_digits(text)) return false;
  }
  return text.empty();
}

// The result is empty for a word that has no meaning.
std::string_view json_of_word(std::string_view word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  return is_json_number(word) ? word : "";
}

}  // namespace

bool JsonCopier::push(char next, std::string& out) {
  if (quote_) {
    push_in_string(next, out);
  } else if (expects_value() && is_word_byte(next)) {
    word_ += next;
  } else if (!end_word(out) || done()) {
    return false;
  } else if (!is_space(next)) {
    return push_punctuation(next, out);
  } else if (!closers_.empty()) {
    (comma_.empty() ? out : comma_) += next;
  }
  return true;
}

bool JsonCopier::finish(std::string& out) { return end_word(out) && done(); }

bool JsonCopier::push_punctuation(char next, std::string& out) {
  const bool is_quote = next == '"' || next == '\'';
  if (is_quote && place_ == Place::KeyOrClose) {
    (out += std::exchange(comma_, {})) += '"';
    quote_ = next;
  } else if (is_quote && expects_value()) {
    begin_value(out);
    out += '"';
    quote_ = next;
  } else if ((next == '{' || next == '[' || next == '(') && expects_value()) {
    begin_value(out);
    out += next == '{' ? '{' : '[';
    closers_ += next == '{' ? '}' : next == '[' ? ']' : ')';
    place_ = next == '{' ? Place::KeyOrClose : Place::ValueOrClose;
  } else if (next == ':' && place_ == Place::Colon) {
    out += next;
    place_ = Place::AnyValue;
  } else if (next == ',' && place_ == Place::CommaOrClose) {
    comma_ = next;
    place_ = closers_.back() == '}' ? Place::KeyOrClose : Place::ValueOrClose;
  } else if (place_ != Place::AnyValue && place_ != Place::Colon && next == closers_.back()) {
    out += next == '}' ? '}' : ']';
    comma_.clear();
    closers_.pop_back();
    end_value();
  } else {
    return false;
  }
  return true;
}

void JsonCopier::push_in_string(char next, std::string& out) {
  if (!escape_.empty()) return push_in_escape(next, out);
  if (next == '\\') {
    escape_ = next;
  } else if (next != quote_) {
    append_json_escaped(next, out);
  } else {
    out += '"';
    quote_ = 0;
    if (place_ == Place::KeyOrClose) {
      place_ = Place::Colon;
    } else {
      end_value();
    }
  }
}

void JsonCopier::push_in_escape(char next, std::string& out) {
  const bool is_first = escape_.size() == 1;
  if (is_first && next == '\'') {
    out += next;
    escape_.clear();
  } else if (is_first && std::string_view(R"("\/bfnrt)").find(next) != std::string_view::npos) {
    (out += std::exchange(escape_, {})) += next;
  } else if (is_first ? next == 'u' || (next == 'x' && quote_ == '\'')
                      : std::isxdigit(static_cast<unsigned char>(next)) != 0) {
    escape_ += next;
    const std::size_t digits = escape_.size() - 2;
    if (digits == (escape_[1] == 'u' ? 4 : 2))
      out += fmt::format("\\u{:0>4}", std::exchange(escape_, {}).substr(2));
  } else {
    (out += '\\') += std::exchange(escape_, {});
    push_in_string(next, out);
  }
}

bool JsonCopier::end_word(std::string& out) {
  if (word_.empty()) return true;
  const std::string_view json = json_of_word(word_);
  if (json.empty()) return false;
  begin_value(out);
  out += json;
  word_.clear();
  end_value();
  return true;
}

void JsonCopier::begin_value(std::string& out) {
  out += std::exchange(comma_, {});
  ++values_;
}

}  // namespace moesaic
