#include "quant/kv_cache.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/suggestion.h"
#include "quant/int8.h"
#include "quant/minifloat.h"

namespace moesaic {
namespace {

constexpr std::pair<std::string_view, CacheType> kSpellings[] = {
    {"bfloat16", CacheType::Bf16},
    {"float16", CacheType::F16},
    {"int8", CacheType::Int8},
    {"int8_per_token_head", CacheType::Int8},
    {"fp8", CacheType::E4M3},
    {"fp8_e4m3", CacheType::E4M3},
    {"fp8_per_token_head", CacheType::E4M3},
    // Elsewhere, the next two have several scales for each vector.
    {"fp8_ds_mla", CacheType::E4M3},
    {"mxfp8", CacheType::E4M3},
};

FloatType float_type(CacheType type) {
  if (type == CacheType::F32) return FloatType::F32;
  return type == CacheType::F16 ? FloatType::F16 : FloatType::Bf16;
}

float quantize_to_e4m3(std::span<const float> values, std::byte* codes) {
  const float scale = largest_magnitude(values) / kE4M3.largest();
  for (const float value : values)
    *codes++ = std::byte{kE4M3.encode(std::isnormal(scale) ? value / scale : 0)};
  return scale;
}

}  // namespace

CacheType cache_type(FloatType type) {
  if (type == FloatType::F32) return CacheType::F32;
  return type == FloatType::F16 ? CacheType::F16 : CacheType::Bf16;
}

std::string_view name_of(CacheType type) {
  if (!is_scaled(type)) return name_of(float_type(type));
  return type == CacheType::Int8 ? "int8" : "fp8";
}

std::optional<CacheType> parse_cache_type(std::string_view text) {
  if (text == "auto") return std::nullopt;
  std::string known = "auto";
  for (const auto& [spelling, type] : kSpellings) {
    if (text == spelling) return type;
    known += fmt::format(", {}", spelling);
  }
  fail("the KV cache cannot be of this type; expected one of {}{}", known, did_you_mean(text, known));
}

void encode_cached(CacheType type, std::span<const float> values, std::byte* vector) {
  if (!is_scaled(type)) {
    for (std::size_t i = 0; i < values.size(); ++i)
      store_float(float_type(type), values[i], vector + i * code_bytes(type));
    return;
  }
  const float scale = type == CacheType::Int8 ? int8::quantize(values, reinterpret_cast<std::int8_t*>(vector))
                                              : quantize_to_e4m3(values, vector);
  store_float(FloatType::F32, scale, vector + values.size());
}

void decode_cached(CacheType type, const std::byte* vector, std::span<float> values) {
  if (!is_scaled(type)) {
    load_floats(float_type(type), vector, values.size(), values.data());
    return;
  }
  const float scale = load_float(FloatType::F32, vector + values.size());
  for (float& value : values) {
    const auto code = static_cast<std::uint8_t>(*vector++);
    value = scale * (type == CacheType::Int8 ? static_cast<std::int8_t>(code) : kE4M3.decode(code));
  }
}

}  // namespace moesaic
