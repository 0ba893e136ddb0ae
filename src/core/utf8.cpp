#include "core/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "core/error.h"

namespace moesaic::utf8 {
namespace {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

// Returns zero if no character starts with this byte.
std::size_t size_from_lead(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

// The second byte is what rules out overlong forms, surrogates and codes past U+10FFFF.
bool continues(std::string_view unfinished, unsigned char byte) {
  if (!is_continuation(byte)) return false;
  if (unfinished.size() > 1) return true;
  switch (static_cast<unsigned char>(unfinished[0])) {
    case 0xE0: return byte >= 0xA0;
    case 0xED: return byte < 0xA0;
    case 0xF0: return byte >= 0x90;
    case 0xF4: return byte < 0x90;
    default: return true;
  }
}

// Returns the size of the first character, or a negative number if there is none.
utf8proc_ssize_t decode_first(std::string_view bytes, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &code);
}

}  // namespace

std::size_t valid_length(std::string_view bytes) {
  constexpr std::uint64_t kHighBits = 0x8080808080808080;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    // Files of many megabytes are mostly ASCII, which is taken a word at a time.
    std::uint64_t word = kHighBits;
    if (rest.size() >= sizeof word) std::memcpy(&word, rest.data(), sizeof word);
    if ((word & kHighBits) == 0) {
      rest.remove_prefix(sizeof word);
      continue;
    }
    utf8proc_int32_t code;
    const auto size = decode_first(rest, code);
    if (size < 0) break;
    rest.remove_prefix(size);
  }
  return bytes.size() - rest.size();
}

std::size_t byte_offset(std::string_view text, std::size_t index) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!is_continuation(text[i]) && index-- == 0) return i;
  }
  return text.size();
}

Character first(std::string_view text) {
  utf8proc_int32_t code;
  const auto size = decode_first(text, code);
  return {static_cast<char32_t>(code), static_cast<std::size_t>(size)};
}

Character last(std::string_view text) {
  std::size_t begin = text.size() - 1;
  while (is_continuation(text[begin])) --begin;
  return first(text.substr(begin));
}

char32_t pop_front(std::string_view& text) {
  const auto [code, size] = first(text);
  text.remove_prefix(size);
  return code;
}

char32_t pop_back(std::string_view& text) {
  const auto [code, size] = last(text);
  text.remove_suffix(size);
  return code;
}

void append(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes;
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

std::string encode(char32_t code) {
  if (!utf8proc_codepoint_valid(static_cast<utf8proc_int32_t>(code))) {
    fail("U+{:04X} is not a character", static_cast<std::uint32_t>(code));
  }
  std::string text;
  append(text, code);
  return text;
}

bool is_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

bool is_mark(char32_t code) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

std::size_t leading_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(first(rest).code)) rest.remove_prefix(first(rest).size);
  return text.size() - rest.size();
}

std::size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_space(last(rest).code)) rest.remove_suffix(last(rest).size);
  return text.size() - rest.size();
}

void Assembler::push(std::string_view bytes, std::string& text) {
  for (const char byte : bytes) {
    if (!unfinished_.empty() && !continues(unfinished_, byte)) flush(text);
    unfinished_ += byte;
    const std::size_t size = size_from_lead(unfinished_[0]);
    if (size == 0) {
      flush(text);
    } else if (size == unfinished_.size()) {
      text += unfinished_;
      unfinished_.clear();
    }
  }
}

void Assembler::flush(std::string& text) {
  if (unfinished_.empty()) return;
  const std::size_t count = replacement_ == Replacement::PerByte ? unfinished_.size() : 1;
  for (std::size_t i = 0; i < count; ++i) text += kReplacementCharacter;
  unfinished_.clear();
}

}  // namespace moesaic::utf8
