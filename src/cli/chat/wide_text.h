#pragma once

#include <clocale>
#include <string>
#include <string_view>

// libedit keeps text in wide characters, and takes their encoding and widths from the locale.
namespace moesaic {

std::wstring to_wide(std::string_view text);
std::string from_wide(std::wstring_view wide);

// Returns how many rows the cursor moves down while `text` is written from the left margin. This needs a
// Utf8Locale.
int rows_taken(std::wstring_view text, int width);

// Gives this thread a UTF-8 locale.
class Utf8Locale {
 public:
  Utf8Locale();
  ~Utf8Locale();
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  locale_t locale_;
  locale_t previous_ = nullptr;
};

}  // namespace moesaic
