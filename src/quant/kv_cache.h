#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "core/float_type.h"

namespace moesaic {

// The type says how the KV cache holds a vector: one token's key or value of one head, its latent vector, or
// its rotary key. In the 8-bit types each vector has an f32 scale of its own, so nothing depends on other
// tokens or heads.
enum class CacheType { Bf16, F16, Int8, E4M3, F32 };

CacheType cache_type(FloatType type);
std::string_view name_of(CacheType type);
// Takes any of vLLM's names for a type, and returns nothing for "auto". Throws an Error that lists the names.
std::optional<CacheType> parse_cache_type(std::string_view text);

constexpr bool is_scaled(CacheType type) { return type == CacheType::Int8 || type == CacheType::E4M3; }
constexpr std::size_t code_bytes(CacheType type) {
  if (type == CacheType::F32) return 4;
  return is_scaled(type) ? 1 : 2;
}
constexpr std::size_t cached_vector_bytes(CacheType type, std::size_t length) {
  return length * code_bytes(type) + (is_scaled(type) ? sizeof(float) : 0);
}

// Writes the codes, rounded to nearest even, and then any scale: the largest magnitude over the largest code.
// If the scale is not a normal number the codes are zero, so NaN or infinity anywhere makes the whole vector
// NaN.
void encode_cached(CacheType type, std::span<const float> values, std::byte* vector);
void decode_cached(CacheType type, const std::byte* vector, std::span<float> values);

}  // namespace moesaic
