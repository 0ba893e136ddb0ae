#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace moesaic {

enum class FloatType { F32, Bf16, F16 };

constexpr std::size_t size_of(FloatType type) { return type == FloatType::F32 ? 4 : 2; }
std::string_view name_of(FloatType type);

// `from` and `to` need no alignment. Narrowing rounds to nearest, ties to even.
float load_float(FloatType type, const std::byte* from);
void store_float(FloatType type, float value, std::byte* to);
void load_floats(FloatType type, const std::byte* from, std::size_t count, float* to);

}  // namespace moesaic
