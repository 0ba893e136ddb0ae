#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Code points in UTF-8, classed as Python classes them. All but `is_valid_utf8` expect valid text.
namespace moesaic::jinja {

bool is_valid_utf8(std::string_view text);
std::size_t count_code_points(std::string_view text);
// The byte at which code point `index` starts, or the text's size.
std::size_t byte_offset(std::string_view text, std::size_t index);

// These remove a code point from a view that is not empty.
char32_t pop_front(std::string_view& text);
char32_t pop_back(std::string_view& text);

// Throws for a surrogate and for a number beyond Unicode.
std::string encode_utf8(char32_t c);

bool is_space(char32_t c);
bool is_line_break(char32_t c);
bool is_letter(char32_t c);
bool is_decimal(char32_t c);
bool is_digit(char32_t c);
bool is_numeric(char32_t c);
bool is_alphanumeric(char32_t c);
bool is_lower(char32_t c);
bool is_upper(char32_t c);
bool is_cased(char32_t c);
bool is_printable(char32_t c);

std::string_view trim_front(std::string_view text);
std::string_view trim_back(std::string_view text);
inline std::string_view trim(std::string_view text) { return trim_front(trim_back(text)); }

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string fold_case(std::string_view text);
std::string swap_case(std::string_view text);
std::string capitalize(std::string_view text);
std::string to_title(std::string_view text);

}  // namespace moesaic::jinja
