#include "core/text.h"

#include <fmt/core.h>

#include "core/utf8.h"

namespace moesaic {

void append_json_escaped(char byte, std::string& out) {
  switch (byte) {
    case '"': out += "\\\""; break;
    case '\\': out += "\\\\"; break;
    case '\n': out += "\\n"; break;
    case '\r': out += "\\r"; break;
    case '\t': out += "\\t"; break;
    default:
      if (needs_json_escape(byte)) {
        out += fmt::format("\\u{:04x}", static_cast<int>(byte));
      } else {
        out += byte;
      }
  }
}

// Bytes that are not UTF-8 are spelled out too. Alone, some are controls to an 8-bit terminal, and those of
// two calls could join into one.
std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  while (!text.empty()) {
    std::string_view valid = text.substr(0, utf8::valid_length(text));
    text.remove_prefix(valid.size());
    while (!valid.empty()) {
      const char32_t code = utf8::pop_front(valid);
      if (code >= 0x80 && code <= 0x9F) {
        result += fmt::format("\\u{:04x}", static_cast<int>(code));
      } else if ((code < 0x20 || code == 0x7F) && kept.find(static_cast<char>(code)) == kept.npos) {
        result += fmt::format("\\x{:02x}", static_cast<int>(code));
      } else {
        utf8::append(result, code);
      }
    }
    if (text.empty()) break;
    result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    text.remove_prefix(1);
  }
  return result;
}

}  // namespace moesaic
