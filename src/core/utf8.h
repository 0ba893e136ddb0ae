#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

// Here a character is a code point. A parameter named `text` must be valid UTF-8; `bytes` may be anything.
namespace moesaic::utf8 {

struct Character {
  char32_t code;
  std::size_t size;  // in bytes
};

constexpr bool is_continuation(unsigned char byte) { return (byte & 0xC0) == 0x80; }

// Returns the length of the longest prefix that is valid UTF-8.
std::size_t valid_length(std::string_view bytes);
inline bool is_valid(std::string_view bytes) { return valid_length(bytes) == bytes.size(); }

// Editors on Windows put a byte order mark before UTF-8.
constexpr std::string_view without_byte_order_mark(std::string_view bytes) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return bytes.starts_with(kMark) ? bytes.substr(kMark.size()) : bytes;
}

constexpr bool has_utf16_mark(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

// Counts the bytes that start a character.
inline std::size_t count(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return !is_continuation(byte); });
}

// Returns the byte at which character `index` starts, or the size of the text.
std::size_t byte_offset(std::string_view text, std::size_t index);

// Returns the start of the character that holds the byte at `offset`, or the size of the text.
inline std::size_t character_start(std::string_view text, std::size_t offset) {
  while (offset > 0 && offset < text.size() && is_continuation(text[offset])) --offset;
  return std::min(offset, text.size());
}

// For first(), last() and the two pops, the text must not be empty.
Character first(std::string_view text);
Character last(std::string_view text);
char32_t pop_front(std::string_view& text);
char32_t pop_back(std::string_view& text);

void append(std::string& text, char32_t code);
// Unlike append(), this checks its argument: a surrogate or a number beyond Unicode is an Error.
std::string encode(char32_t code);

// Tests Unicode's White_Space property.
bool is_space(char32_t code);
// Tests for a combining mark, such as an accent.
bool is_mark(char32_t code);
// These return the number of bytes of white space at one end.
std::size_t leading_space(std::string_view text);
std::size_t trailing_space(std::string_view text);

// Says how many U+FFFD stand for a character that breaks off: byte-level tokenizers write one, and those with
// byte fallback one for each byte.
enum class Replacement { PerCharacter, PerByte };

// Turns a stream of arbitrary bytes into valid UTF-8, whatever the pieces it arrives in.
class Assembler {
 public:
  explicit Assembler(Replacement replacement) : replacement_(replacement) {}

  // Appends to `text` all but an unfinished last character.
  void push(std::string_view bytes, std::string& text);
  // Gives up on an unfinished character.
  void flush(std::string& text);

 private:
  Replacement replacement_;
  std::string unfinished_;
};

// Returns valid UTF-8, with a U+FFFD for each character that breaks off.
inline std::string repaired(std::string_view bytes) {
  std::string text;
  Assembler assembler(Replacement::PerCharacter);
  assembler.push(bytes, text);
  assembler.flush(text);
  return text;
}

}  // namespace moesaic::utf8
