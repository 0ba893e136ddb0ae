#include "text/schema/matching/character_reader.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "core/utf8.h"

namespace moesaic::schema {
namespace {

using Range = CharacterReader::Range;

constexpr Range kControls{0, 0x1F};
constexpr Range kBelowSurrogates{0x7F, 0xD7FF};
constexpr Range kHighSurrogates{0xD800, 0xDBFF};
constexpr Range kLowSurrogates{0xDC00, 0xDFFF};
constexpr Range kAboveSurrogates{0xE000, 0x10FFFF};
// These are the characters that UTF-8 writes in 2, 3 and 4 bytes.
constexpr std::array<Range, 3> kUtf8Ranges{{{0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, 0x10FFFF}}};

Range operator&(Range left, Range right) {
  return {std::max(left.first, right.first), std::min(left.last, right.last)};
}

bool is_empty(Range range) { return range.last < range.first; }

Range starting_with(char32_t prefix, int bits_left) {
  return {prefix << bits_left, ((prefix + 1) << bits_left) - 1};
}

Range of_pairs(Range high, Range low) {
  if (is_empty(high) || is_empty(low)) return {};
  const auto join = [](char32_t upper, char32_t lower) -> char32_t {
    return 0x10000 + ((upper & 0x3FF) << 10) + (lower & 0x3FF);
  };
  return {join(high.first, low.first), join(high.last, low.last)};
}

}  // namespace

CharacterReader::Outcome CharacterReader::push(unsigned char byte) {
  switch (state_) {
    case State::Between: return start(byte);
    case State::Utf8:
      if (!utf8::is_continuation(byte)) return Outcome::Invalid;
      code_ = code_ << 6 | (byte & 0x3F);
      return units_left_ == 1 ? finish(code_) : wait(State::Utf8, units_left_ - 1);
    case State::Escape: return push_escape(byte);
    case State::Hex: return push_hex(byte);
    case State::LowEscape: return byte == '\\' ? wait(State::LowU) : Outcome::Invalid;
    case State::LowU: return byte == 'u' ? wait(State::Hex, 4) : Outcome::Invalid;
  }
  return Outcome::Invalid;
}

CharacterReader::Outcome CharacterReader::start(unsigned char byte) {
  code_ = high_surrogate_ = 0;
  if (byte == '\\') return wait(State::Escape);
  if (byte < 0x80) return byte < ' ' ? Outcome::Invalid : finish(byte);
  utf8_bytes_ = std::countl_one(byte);
  if (utf8_bytes_ < 2 || utf8_bytes_ > 4) return Outcome::Invalid;
  code_ = byte & (0x7F >> utf8_bytes_);
  return wait(State::Utf8, utf8_bytes_ - 1);
}

CharacterReader::Outcome CharacterReader::push_escape(unsigned char byte) {
  if (byte == 'u') return wait(State::Hex, 4);
  const std::size_t index = std::string_view(R"("\/bfnrt)").find(static_cast<char>(byte));
  return index == std::string_view::npos ? Outcome::Invalid : finish("\"\\/\b\f\n\r\t"[index]);
}

CharacterReader::Outcome CharacterReader::push_hex(unsigned char byte) {
  const char text = static_cast<char>(byte);
  unsigned digit = 0;
  if (std::from_chars(&text, &text + 1, digit, 16).ec != std::errc()) return Outcome::Invalid;
  code_ = code_ << 4 | digit;
  if (wait(State::Hex, units_left_ - 1) == Outcome::Invalid) return Outcome::Invalid;
  if (units_left_ > 0) return Outcome::Partial;
  if (high_surrogate_ != 0) return finish(possible()[0].first);
  if (is_empty(Range{code_, code_} & kHighSurrogates)) return finish(code_);
  high_surrogate_ = std::exchange(code_, 0);
  return wait(State::LowEscape);
}

CharacterReader::Outcome CharacterReader::finish(char32_t character) {
  state_ = State::Between;
  code_ = character;
  return Outcome::Character;
}

CharacterReader::Outcome CharacterReader::wait(State state, int units_left) {
  state_ = state;
  units_left_ = units_left;
  return std::ranges::all_of(possible(), is_empty) ? Outcome::Invalid : Outcome::Partial;
}

std::array<Range, 7> CharacterReader::possible() const {
  if (state_ == State::Utf8) {
    const Range range = starting_with(code_, 6 * units_left_) & kUtf8Ranges[utf8_bytes_ - 2];
    return {range & kBelowSurrogates, range & kAboveSurrogates};
  }
  const Range unit = starting_with(code_, 4 * (state_ == State::Hex ? units_left_ : 4));
  if (high_surrogate_ != 0) return {of_pairs({high_surrogate_, high_surrogate_}, unit & kLowSurrogates)};
  std::array<Range, 7> ranges{unit & kControls, unit & kBelowSurrogates, unit & kAboveSurrogates,
                              of_pairs(unit & kHighSurrogates, kLowSurrogates)};
  if (state_ == State::Escape) {
    ranges[4] = {'"', '"'};
    ranges[5] = {'\\', '\\'};
    ranges[6] = {'/', '/'};
  }
  return ranges;
}

std::string CharacterReader::decode(std::string_view spelling) {
  std::string text;
  CharacterReader reader;
  for (const unsigned char byte : spelling) {
    if (reader.push(byte) == Outcome::Character) utf8::append(text, reader.character());
  }
  return text;
}

}  // namespace moesaic::schema
