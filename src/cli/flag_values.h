#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

// These read a flag's value, or throw an Error that says what was expected.
namespace moesaic {

int parse_integer(std::string_view text, int min, int max = std::numeric_limits<int>::max());
std::uint64_t parse_seed(std::string_view text);
double parse_number(std::string_view text, double min, double max);

// A count from 1 to `max`. As in vLLM, k, m, g and t are powers of 1000 and allow decimals, while K, M, G and
// T are powers of 1024 and do not.
std::int64_t parse_size(std::string_view text, std::int64_t max = std::numeric_limits<std::int64_t>::max());

}  // namespace moesaic
