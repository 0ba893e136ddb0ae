#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace moesaic::schema {

// A CharacterReader decodes the inside of a JSON string byte by byte, through UTF-8 and escapes. It rejects a
// lone surrogate, and a \u escape of printable ASCII, which would only give a model a second way to spell
// each name.
class CharacterReader {
 public:
  enum class Outcome { Invalid, Partial, Character };

  // A Range is empty if `last` is below `first`.
  struct Range {
    char32_t first = 1;
    char32_t last = 0;
  };

  // The caller handles the closing quote.
  Outcome push(unsigned char byte);
  bool is_between_characters() const { return state_ == State::Between; }
  // The result is valid after Outcome::Character.
  char32_t character() const { return code_; }
  // After Outcome::Partial, this returns the characters that the bytes may still become.
  std::array<Range, 7> possible() const;

  // Returns the whole characters of `spelling`, as UTF-8.
  static std::string decode(std::string_view spelling);

 private:
  enum class State : std::uint8_t { Between, Utf8, Escape, Hex, LowEscape, LowU };

  Outcome start(unsigned char byte);
  Outcome push_escape(unsigned char byte);
  Outcome push_hex(unsigned char byte);
  Outcome finish(char32_t character);
  Outcome wait(State state, int units_left = 0);

  State state_ = State::Between;
  std::uint8_t units_left_ = 0;  // This counts continuation bytes or hexadecimal digits.
  std::uint8_t utf8_bytes_ = 0;
  char16_t high_surrogate_ = 0;
  char32_t code_ = 0;
};

}  // namespace moesaic::schema
