#include "program/caches.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"

namespace moesaic {
namespace {

// In the order of CacheType.
constexpr std::array kRowFormats{RowFormat::Bf16, RowFormat::F16, RowFormat::ScaledInt8,
                                 RowFormat::ScaledE4M3, RowFormat::F32};

constexpr std::pair<std::string_view, CacheType> kSpellings[] = {
    {"bfloat16", CacheType::Bf16},
    {"float16", CacheType::F16},
    {"int8", CacheType::Int8},
    {"int8_per_token_head", CacheType::Int8},
    {"fp8", CacheType::E4M3},
    {"fp8_e4m3", CacheType::E4M3},
    {"fp8_per_token_head", CacheType::E4M3},
};

// A token has `pairs` of vectors, of these two lengths.
void retype(Buffer& cache, CacheType type, int pairs, int first_length, int second_length) {
  const std::size_t pair_bytes =
      cached_vector_bytes(type, first_length) + cached_vector_bytes(type, second_length);
  cache.format = kRowFormats[static_cast<std::size_t>(type)];
  cache.width = kKvBlockSize * pairs * static_cast<int>(pair_bytes / code_bytes(type));
}

}  // namespace

std::optional<CacheType> parse_cache_type(std::string_view text) {
  if (text == "auto") return std::nullopt;
  std::string known = "auto";
  for (const auto& [spelling, type] : kSpellings) {
    if (text == spelling) return type;
    known += fmt::format(", {}", spelling);
  }
  fail("the KV cache cannot be of this type; expected one of {}", known);
}

void set_cache_type(Program& program, CacheType type) {
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      if (const auto* store = std::get_if<op::StoreKv>(&op)) {
        const op::HeadShape& shape = store->shape;
        retype(program[store->cache], type, shape.kv_heads, shape.padded_dim(), shape.padded_dim());
      }
      if (const auto* store = std::get_if<op::StoreLatent>(&op))
        retype(program[store->cache], type, 1, store->shape.padded_latent(), store->shape.padded_rotary());
    }
  }
}

CacheType cache_type(const Buffer& cache) {
  return static_cast<CacheType>(std::ranges::find(kRowFormats, cache.format) - kRowFormats.begin());
}

CacheType cache_type(const Program& program) {
  const auto cache = std::ranges::find(program.buffers, BufferRole::Cache, &Buffer::role);
  return cache == program.buffers.end() ? CacheType::Bf16 : cache_type(*cache);
}

}  // namespace moesaic
