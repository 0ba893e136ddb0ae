#include "text/tokenizer/byte_spelling.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "core/utf8.h"

namespace moesaic {
namespace {

// A byte that is visible in Latin-1 stands for itself. The other 68 take the codes from 256 on, in order.
constexpr std::array<char32_t, 256> kCodeOfByte = [] {
  std::array<char32_t, 256> codes{};
  char32_t next_spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = visible ? byte : next_spare++;
  }
  return codes;
}();

constexpr auto kByteOfCode = [] {
  std::array<std::optional<char>, 256 + 68> bytes{};
  for (int byte = 0; byte < 256; ++byte) bytes[kCodeOfByte[byte]] = static_cast<char>(byte);
  return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string piece;
  for (const unsigned char byte : bytes) utf8::append(piece, kCodeOfByte[byte]);
  return piece;
}

std::optional<std::string> from_byte_alphabet(std::string_view piece) {
  std::string bytes;
  while (!piece.empty()) {
    const auto [code, size] = utf8::first(piece);
    piece.remove_prefix(size);
    if (code >= kByteOfCode.size() || !kByteOfCode[code]) return std::nullopt;
    bytes += *kByteOfCode[code];
  }
  return bytes;
}

std::string to_byte_piece(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<char> from_byte_piece(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace moesaic
