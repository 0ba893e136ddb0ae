#pragma once

#include <string>
#include <string_view>

// These functions classify characters, and change the case of valid UTF-8, as Python's str does.
namespace moesaic::jinja {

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
