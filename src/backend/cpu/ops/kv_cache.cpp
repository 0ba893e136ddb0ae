#include "backend/cpu/ops/kv_cache.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>

#include "backend/cpu/ops/bound_op.h"
#include "program/caches.h"

namespace moesaic::cpu {
namespace {

constexpr std::uint16_t kBf16Nan = 0x7FC0;

// A cached vector is a token's codes for one part, padded to whole squares, and their scale or unit.
struct CachedVector {
  std::byte* codes;
  float scale;
};

// Copies runs of `Run` codes to where a token's go in a part. Its runs in a square are `step` codes apart.
template <std::size_t CodeBytes, std::size_t Run>
void spread(const std::byte* codes, std::size_t dim, std::size_t first, std::size_t step, std::byte* part) {
  for (std::size_t square = 0; square < dim; square += kSquareSide) {
    std::byte* to = part + (square * kSquareSide + first) * CodeBytes;
#pragma GCC unroll 16
    for (std::size_t run = 0; run < kSquareSide / Run; ++run, codes += Run * CodeBytes)
      std::memcpy(to + run * step * CodeBytes, codes, Run * CodeBytes);
  }
}

// The table in tile.h gives the layouts.
template <std::size_t CodeBytes>
void store_codes(const CacheLayout& layout, int index, const std::byte* codes, std::size_t token,
                 std::byte* part) {
  constexpr std::size_t kPairLine = std::size_t{2} * kSquareSide;
  const std::size_t dim = layout.dims[index];
  if (layout.operands == Operands::F32) {
    if (index == 0 && !layout.latent) return spread<CodeBytes, 1>(codes, dim, token, kSquareSide, part);
    return spread<CodeBytes, kSquareSide>(codes, dim, token * kSquareSide, 0, part);
  }
  if (index == 0 || layout.latent) return spread<CodeBytes, 2>(codes, dim, 2 * token, kPairLine, part);
  spread<CodeBytes, 1>(codes, dim, token / 2 * kPairLine + token % 2, 2, part);
}

void store_vector(const CacheLayout& layout, int index, const std::byte* codes, const void* scale,
                  std::size_t token, std::byte* block) {
  std::byte* const part = block + index * layout.part_bytes[0];
  if (layout.type == CacheType::F32) return store_codes<4>(layout, index, codes, token, part);
  if (!is_scaled(layout.type)) return store_codes<2>(layout, index, codes, token, part);
  store_codes<1>(layout, index, codes, token, part);
  std::memcpy(part + layout.dims[index] * std::size_t{kKvBlockSize} + token * sizeof(float), scale,
              sizeof(float));
}

// Applies the rules that tile.h gives for a pair dot.
void prepare_for_pair_dot(const CacheLayout& layout, const KernelSet& kernels,
                          std::array<CachedVector, 2>& vectors) {
  const bool scaled = is_scaled(layout.type);
  for (int index = 0; index < 2 && !scaled; ++index)
    vectors[index].scale =
        kernels.recode_cached(layout.type, layout.operands, layout.dims[index], vectors[index].codes);

  // A latent is both a key and a value, so the rotary key bears the NaN.
  CachedVector& values = vectors[layout.latent ? 0 : 1];
  CachedVector& keys = vectors[layout.latent ? 1 : 0];
  if (!std::isfinite(values.scale) || !std::isfinite(keys.scale)) {
    values.scale = 0;
    keys.scale = NAN;
    if (!scaled && layout.operands == Operands::Bf16) std::memcpy(keys.codes, &kBf16Nan, sizeof kBf16Nan);
  }
  if (scaled || layout.operands != Operands::Int16) return;

  std::array<std::uint16_t, std::size_t{2} * kUnitExponentBits> bearers;
  std::memcpy(bearers.data(), vectors[0].codes, sizeof bearers);
  for (std::size_t i = 0; i < bearers.size(); ++i)
    bearers[i] = (bearers[i] & ~1) | (std::bit_cast<std::uint32_t>(vectors[i % 2].scale) >> (23 + i / 2) & 1);
  std::memcpy(vectors[0].codes, bearers.data(), sizeof bearers);
}

void encode_entry(const CacheLayout& layout, const KernelSet& kernels,
                  const std::array<std::span<const float>, 2>& values, std::byte* entry) {
  const std::size_t code_size = code_bytes(layout.type);
  std::array<CachedVector, 2> vectors{};
  for (const int index : {0, 1}) {
    const int dim = static_cast<int>(values[index].size());
    vectors[index] = {entry, kernels.encode_cached(layout.type, values[index].data(), dim, entry)};
    entry = std::fill_n(entry + dim * code_size, (layout.dims[index] - dim) * code_size, std::byte{0});
  }
  if (layout.operands != Operands::F32) prepare_for_pair_dot(layout, kernels, vectors);
  const std::array scales{vectors[0].scale, vectors[1].scale};
  if (is_scaled(layout.type)) std::memcpy(entry, scales.data(), sizeof scales);
}

}  // namespace

CacheLayout cache_layout(const Buffer& cache, const op::AttentionSpec& spec, const KernelSet& kernels) {
  const CacheType type = cache_type(cache);
  const auto [first_dim, second_dim] = spec.padded_dims();
  const Operands narrow = kernels.pair_attention->operands;
  const bool too_wide = narrow == Operands::Int16 && std::max(first_dim, second_dim) > kMaxInt16Channels;
  return {type,
          type == CacheType::F32 || too_wide || !spec.is_attended() ? Operands::F32 : narrow,
          spec.is_latent(),
          {first_dim, second_dim},
          {kKvBlockSize * cached_vector_bytes(type, first_dim),
           kKvBlockSize * cached_vector_bytes(type, second_dim)}};
}

void store_entry(const CacheLayout& layout, const std::byte* entry, std::size_t token, std::byte* block) {
  const std::size_t code_size = code_bytes(layout.type);
  const std::byte* const second = entry + layout.dims[0] * code_size;
  const std::byte* const scales = second + layout.dims[1] * code_size;
  store_vector(layout, 0, entry, scales, token, block);
  store_vector(layout, 1, second, scales + (is_scaled(layout.type) ? sizeof(float) : 0), token, block);
}

// Each KV head's vectors become an entry, which a sparse cache holds as it is.
RowKernel bind_row(Binder& binder, const op::CacheWrite& op) {
  const CacheLayout layout = cache_layout(binder.plan[op.cache], op.spec, binder.kernels);
  const BufferView cache = binder.view(op.cache);
  const SparseCache entries(cache, layout, op.spec.kv_heads, op.spec.compress_ratio);
  binder.need_thread_scratch(entries.entry_bytes());
  return [&kernels = binder.kernels, layout, spec = op.spec, cache, entries,
          inputs = std::array{binder.view(op.vectors[0]), binder.view(op.vectors[1])},
          slots = binder.view(op.slots),
          positions = binder.view(op.positions.value_or(op.slots))](int row, const Worker& worker) {
    if (spec.compress_ratio > 1 && (*positions.row<std::int32_t>(row) + 1) % spec.compress_ratio != 0) return;
    const int slot = *slots.row<std::int32_t>(row);
    const int token = slot % kKvBlockSize;
    for (std::size_t head = 0; head < static_cast<std::size_t>(spec.kv_heads); ++head) {
      std::byte* const entry =
          spec.sparse ? entries.entry_in(slot / kKvBlockSize, token, head) : worker.scratch;
      const std::array<int, 2> dims = spec.cached_dims();
      encode_entry(layout, kernels,
                   {std::span(inputs[0].row<float>(row) + head * dims[0], dims[0]),
                    std::span(inputs[1].row<float>(row) + head * dims[1], dims[1])},
                   entry);
      if (!spec.sparse)
        store_entry(layout, entry, token, cache.row(slot / kKvBlockSize) + head * head_bytes(layout));
    }
  };
}

}  // namespace moesaic::cpu
