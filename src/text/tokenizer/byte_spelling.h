#pragma once

#include <optional>
#include <string>
#include <string_view>

// Vocabularies have two ways to write bytes that need not be text.
namespace moesaic {

// GPT-2's alphabet has one printable character for each byte: a space is "Ġ".
std::string to_byte_alphabet(std::string_view bytes);
// Returns nullopt if `piece` has a character outside the alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view piece);

// Byte fallback has one piece for each byte: a line feed is "<0x0A>".
std::string to_byte_piece(unsigned char byte);
std::optional<char> from_byte_piece(std::string_view piece);

}  // namespace moesaic
