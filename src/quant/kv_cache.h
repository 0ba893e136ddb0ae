#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace moesaic {

// How the KV cache holds a vector: one token's key or value of one head, its latent vector, or its rotary
// key. In the 8-bit types each vector has an f32 scale of its own, so nothing depends on other tokens or
// heads.
enum class CacheType { Bf16, F16, Int8, E4M3, F32 };

std::string_view name_of(CacheType type);

constexpr bool is_scaled(CacheType type) { return type == CacheType::Int8 || type == CacheType::E4M3; }
constexpr std::size_t code_bytes(CacheType type) {
  if (type == CacheType::F32) return 4;
  return is_scaled(type) ? 1 : 2;
}
constexpr std::size_t cached_vector_bytes(CacheType type, std::size_t length) {
  return length * code_bytes(type) + (is_scaled(type) ? sizeof(float) : 0);
}

// Writes the codes, rounded to nearest even, and then any scale: the largest magnitude over the largest code.
// Where that is no normal number the codes are zero, so NaN or infinity anywhere makes the whole vector NaN.
void encode_cached(CacheType type, std::span<const float> values, std::byte* vector);
void decode_cached(CacheType type, const std::byte* vector, std::span<float> values);

}  // namespace moesaic
