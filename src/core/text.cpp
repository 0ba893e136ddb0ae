#include "core/text.h"

#include <fmt/core.h>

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

std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if ((byte >= 0x20 && byte != 0x7F) || kept.find(c) != std::string_view::npos) {
      result += c;
    } else {
      result += fmt::format("\\x{:02x}", byte);
    }
  }
  return result;
}

}  // namespace moesaic
