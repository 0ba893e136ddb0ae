#include "cli/chat/wide_text.h"

#include <algorithm>
#include <cwchar>

#include "core/error.h"
#include "core/utf8.h"

namespace moesaic {

std::wstring to_wide(std::string_view text) {
  std::wstring wide;
  while (!text.empty()) wide += static_cast<wchar_t>(utf8::pop_front(text));
  return wide;
}

std::string from_wide(std::wstring_view wide) {
  std::string text;
  for (const wchar_t code : wide) utf8::append(text, static_cast<char32_t>(code));
  return text;
}

int rows_taken(std::wstring_view text, int width) {
  constexpr int kTabColumns = 8;
  int rows = 0;
  int column = 0;
  for (const wchar_t code : text) {
    column += code == L'\t' ? kTabColumns - column % kTabColumns : std::max(wcwidth(code), 0);
    if (code != L'\n' && column < width) continue;
    ++rows;
    column = code == L'\n' ? 0 : column - width;
  }
  return rows;
}

Utf8Locale::Utf8Locale() : locale_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)) {
  if (locale_ == nullptr) fail("line editing needs the C.UTF-8 locale, which this system lacks");
  previous_ = uselocale(locale_);
}

Utf8Locale::~Utf8Locale() {
  uselocale(previous_);
  freelocale(locale_);
}

}  // namespace moesaic
