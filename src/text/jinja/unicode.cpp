#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include "core/utf8.h"

namespace moesaic::jinja {
namespace {

bool in_categories(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(c);
  return first <= category && category <= last;
}

enum class Case { Lower, Upper, Title, Folded };

// utf8proc's case mappings are one to one. Where Unicode maps one code point to several ("ß" to "SS"), its
// case folding supplies them.
void append_in_case(std::string& out, char32_t c, Case wanted) {
  if (wanted == Case::Lower) {
    out += c == U'İ' ? "i\u0307" : utf8::encode(utf8proc_tolower(c));
    return;
  }
  utf8proc_int32_t parts[4];
  utf8proc_ssize_t count = utf8proc_decompose_char(c, parts, std::ssize(parts), UTF8PROC_CASEFOLD, nullptr);
  if (wanted != Case::Folded && (count == 1 || is_upper(c))) {
    parts[0] = c;
    count = 1;
  }
  for (int i = 0; i < count; ++i) {
    if (wanted == Case::Upper) parts[i] = utf8proc_toupper(parts[i]);
    if (wanted == Case::Title && i == 0) parts[i] = utf8proc_totitle(parts[i]);
    out += utf8::encode(parts[i]);
  }
}

// `choose` sees a code point and the one before it, which is kNoCodePoint at the start.
constexpr char32_t kNoCodePoint = 0x110000;
std::string change_case(std::string_view text, Case (*choose)(char32_t c, char32_t previous)) {
  std::string out;
  for (char32_t previous = kNoCodePoint; !text.empty();) {
    const char32_t c = utf8::pop_front(text);
    const Case wanted = choose(c, previous);
    std::string_view rest = text;
    if (c == U'Σ' && wanted == Case::Lower && is_cased(previous) &&
        (rest.empty() || !is_cased(utf8::pop_front(rest)))) {
      out += "ς";
    } else {
      append_in_case(out, c, wanted);
    }
    previous = c;
  }
  return out;
}

}  // namespace

bool is_space(char32_t c) {
  return is_line_break(c) || c == '\t' || c == 0x1F || utf8proc_category(c) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

bool is_letter(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_decimal(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_ND; }

// Digits are the decimals, and characters such as "²" and "①" that are one decimal in another form.
bool is_digit(char32_t c) {
  if (utf8proc_category(c) != UTF8PROC_CATEGORY_NO) return is_decimal(c);
  utf8proc_int32_t plain;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  return utf8proc_decompose_char(c, &plain, 1, options, nullptr) == 1 && is_decimal(plain);
}

bool is_numeric(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool is_alphanumeric(char32_t c) { return is_letter(c) || is_numeric(c); }
bool is_lower(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LU; }
bool is_cased(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }
bool is_printable(char32_t c) {
  return c == ' ' || in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::string_view trim_front(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(utf8::pop_front(rest));) text = rest;
  return text;
}

std::string_view trim_back(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(utf8::pop_back(rest));) text = rest;
  return text;
}

std::string to_lower(std::string_view text) {
  return change_case(text, [](char32_t, char32_t) { return Case::Lower; });
}

std::string to_upper(std::string_view text) {
  return change_case(text, [](char32_t, char32_t) { return Case::Upper; });
}

std::string fold_case(std::string_view text) {
  return change_case(text, [](char32_t, char32_t) { return Case::Folded; });
}

std::string swap_case(std::string_view text) {
  return change_case(text, [](char32_t c, char32_t) { return is_lower(c) ? Case::Upper : Case::Lower; });
}

std::string capitalize(std::string_view text) {
  return change_case(
      text, [](char32_t, char32_t previous) { return previous == kNoCodePoint ? Case::Title : Case::Lower; });
}

std::string to_title(std::string_view text) {
  return change_case(
      text, [](char32_t, char32_t previous) { return is_cased(previous) ? Case::Lower : Case::Title; });
}

}  // namespace moesaic::jinja
