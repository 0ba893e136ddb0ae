#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// These read a flag's value, or throw an Error that says what was expected.
namespace moesaic {

int parse_integer(std::string_view text, int min, int max = std::numeric_limits<int>::max());
std::uint64_t parse_seed(std::string_view text);
double parse_number(std::string_view text, double min, double max);

// Reads a count from 1 to `max`. As in vLLM, k, m, g and t are powers of 1000 and allow decimals, while K, M,
// G and T are powers of 1024 and do not.
std::int64_t parse_size(std::string_view text, std::int64_t max = std::numeric_limits<std::int64_t>::max());
// Reads a size of any sign, or returns nothing if the text is not a size.
std::optional<std::int64_t> read_size(std::string_view text);

// Returns the position of `text` among `choices`, which are separated by "|".
int parse_choice(std::string_view text, std::string_view choices);
// As in vLLM, "None" and the empty text leave a setting unset.
std::optional<std::string> parse_optional(const std::string& text);
// Checks that the text is a JSON object, and returns it as it is.
std::string parse_json_object(const std::string& text);
// vLLM lets a number in a JSON flag end in a size's letter, as in {"bytes": 80m}. This drops those letters,
// for a flag whose numbers are not used.
std::string without_size_letters(std::string_view json);
std::vector<std::string> parse_json_strings(std::string_view text);

}  // namespace moesaic
