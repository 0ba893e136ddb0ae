#include "core/io/files.h"

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <string_view>
#include <system_error>

#include "core/error.h"
#include "core/utf8.h"

namespace moesaic {
namespace {

std::string read_at_most(const std::filesystem::path& path, std::size_t max_bytes) {
  std::error_code failure;
  const auto size = std::filesystem::file_size(path, failure);
  if (failure) fail("{}: {}", path.string(), failure.message());
  if (size > max_bytes) fail("{}: the file is over {} bytes", path.string(), max_bytes);
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size))) {
    fail("{}: {}", path.string(), std::generic_category().message(errno));
  }
  return bytes;
}

// UTF-16 without a byte order mark has a NUL in its first ASCII character. A later NUL is just a character.
bool opens_with_nul(std::string_view bytes) { return bytes.substr(0, 2).find('\0') != bytes.npos; }

// A byte order mark is converted like any other character.
std::string utf16_to_utf8(std::string_view bytes, const std::string& name) {
  const std::size_t high = bytes[0] == '\xFE' || bytes[0] == '\0' ? 0 : 1;
  std::u16string units;
  for (std::size_t i = 0; i + 1 < bytes.size(); i += 2) {
    units += static_cast<char16_t>(static_cast<unsigned char>(bytes[i + high]) << 8 |
                                   static_cast<unsigned char>(bytes[i + 1 - high]));
  }
  try {
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    fail("{}: the file is not valid UTF-16; save it as UTF-8", name);
  }
}

// Turns CRLF and a lone CR into LF, as Python does when it reads text.
void normalize_line_endings(std::string& text) {
  std::size_t kept = std::min(text.find('\r'), text.size());
  char previous = 0;
  for (const char byte : std::string_view(text).substr(kept)) {
    if (byte != '\n' || previous != '\r') text[kept++] = byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  text.resize(kept);
}

}  // namespace

std::string read_file(const std::filesystem::path& path) { return read_at_most(path, SIZE_MAX); }

std::string read_text_file(const std::filesystem::path& path, const TextFileOptions& options) {
  return decode_text(read_at_most(path, options.max_bytes), path.string(), options);
}

std::string decode_text(std::string text, const std::string& name, const TextFileOptions& options) {
  if (utf8::has_utf16_mark(text) || opens_with_nul(text)) {
    if (!options.allows_utf16) fail("{}: the text is UTF-16; save it as UTF-8", name);
    text = utf16_to_utf8(text, name);
  }
  text.erase(0, text.size() - utf8::without_byte_order_mark(text).size());
  if (opens_with_nul(text)) fail("{}: the text is UTF-32; save it as UTF-8", name);
  normalize_line_endings(text);
  if (!options.checks_utf8) return text;
  if (const std::string_view valid(text.data(), utf8::valid_length(text)); valid.size() < text.size()) {
    fail("{}: line {} is not UTF-8; save the file as UTF-8", name, std::ranges::count(valid, '\n') + 1);
  }
  return text;
}

}  // namespace moesaic
