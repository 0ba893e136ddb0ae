#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace moesaic::utf8 {

struct Character {
  char32_t code;
  std::size_t size;  // in bytes
};

constexpr bool is_continuation(unsigned char byte) { return (byte & 0xC0) == 0x80; }

bool is_valid(std::string_view bytes);

// `text` is valid UTF-8 and not empty.
Character first(std::string_view text);
Character last(std::string_view text);

void append(std::string& text, char32_t code);

// Unicode's White_Space property.
bool is_space(char32_t code);
// Whether it is a combining mark, such as an accent.
bool is_mark(char32_t code);
// The number of bytes of white space at either end of valid UTF-8.
std::size_t leading_space(std::string_view text);
std::size_t trailing_space(std::string_view text);

// How many U+FFFD stand for a character that breaks off: byte-level tokenizers write one, and those with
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

// The start of the character that holds the byte at `offset`, or the end of the text.
inline std::size_t character_start(std::string_view text, std::size_t offset) {
  while (offset > 0 && offset < text.size() && is_continuation(text[offset])) --offset;
  return std::min(offset, text.size());
}

}  // namespace moesaic::utf8
