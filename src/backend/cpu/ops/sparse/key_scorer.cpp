#include "backend/cpu/ops/sparse/key_scorer.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace moesaic::cpu {
namespace {

WeightFormat format_of(CacheType type) {
  switch (type) {
    case CacheType::Bf16: return {Encoding::Bf16};
    case CacheType::F16: return {Encoding::F16};
    case CacheType::Int8: return {Encoding::Int8, ScaleType::F32};
    case CacheType::E4M3: return {Encoding::E4M3, ScaleType::F32};
    case CacheType::F32: break;
  }
  return {Encoding::F32};
}

}  // namespace

KeyScorer::KeyScorer(const Binder& binder, const op::Indexer& op)
    : kernels_(binder.kernels),
      layout_(cache_layout(binder.plan[op.source.cache], op.spec, kernels_)),
      cache_(binder.view(op.source.cache), layout_, 1, op.spec.compress_ratio),
      keys_{.format = format_of(layout_.type), .rows = kTileKeys, .columns = op.spec.head_dim},
      choice_(
          choose_matmul(kernels_, keys_, /*int8_rows=*/false, /*may_round=*/layout_.type != CacheType::F32)),
      block_queries_(
          block_rows_near(choice_.blocking, choice_.blocking.bytes / (sizeof(float) * keys_.columns))),
      strips_bytes_(kTileKeys * round_up<std::size_t>(keys_.row_bytes(), kWordBytes)),
      rows_bytes_(round_up(kernels_.lanes * keys_.row_bytes(), kCacheLine)),
      expanded_bytes_(round_up<std::size_t>(keys_.columns, 8) * kStripVectors * kernels_.lanes *
                      sizeof(float)),
      panels_bytes_(round_up(panel_scratch_bytes(block_queries_, keys_.columns, false), kCacheLine)) {}

std::size_t KeyScorer::scratch_bytes(int queries) const {
  return strips_bytes_ + rows_bytes_ + expanded_bytes_ + ceil_div(queries, block_queries_) * panels_bytes_ +
         queries * kScoreStride * sizeof(float);
}

void KeyScorer::prefetch(const KvBlockId* block_table, int first_key, int keys) const {
  for (int key = first_key; key < first_key + keys; ++key) {
    const std::byte* const entry = cache_.entry(block_table, key);
    for (std::size_t at = 0; at < cache_.entry_bytes(); at += kCacheLine)
      __builtin_prefetch(entry + at, 0, 2);
  }
}

void KeyScorer::pack_keys(const KvBlockId* block_table, int first_key, int keys, std::byte* strips,
                          float* scales, std::byte* rows) const {
  const int lanes = kernels_.lanes;
  const std::size_t row_bytes = keys_.row_bytes();
  const std::size_t strip_bytes = strips_bytes_ / kTileKeys * kStripVectors * lanes;
  for (int vector = 0; vector < round_up(ceil_div(keys, lanes), kStripVectors); ++vector) {
    const int first = vector * lanes;
    const int count = std::clamp(keys - first, 0, lanes);
    for (int index = 0; index < count; ++index) {
      const std::byte* const entry = cache_.entry(block_table, first_key + first + index);
      std::memcpy(rows + index * row_bytes, entry, row_bytes);
      if (is_scaled(layout_.type))
        std::memcpy(scales + first + index, entry + layout_.dims[0], sizeof(float));
    }
    kernels_.pack(rows, count, row_bytes, /*four_bit=*/false,
                  strips + vector / kStripVectors * strip_bytes +
                      std::size_t{kWordBytes} * lanes * (vector % kStripVectors));
  }
}

const float* KeyScorer::score(std::span<const std::byte* const> queries, bool same_queries,
                              const KvBlockId* block_table, int first_key, int keys,
                              std::byte* scratch) const {
  const int count = static_cast<int>(queries.size());
  std::byte* const rows = scratch + strips_bytes_;
  std::byte* const expanded = rows + rows_bytes_;
  std::byte* panels = expanded + expanded_bytes_;
  auto* const products = reinterpret_cast<float*>(panels + ceil_div(count, block_queries_) * panels_bytes_);
  std::array<float, kTileKeys> scales{};
  pack_keys(block_table, first_key, keys, scratch, scales.data(), rows);
  // Whole tiles are multiplied, so that every product that the caller may read is defined.
  const int strip_keys = kStripVectors * kernels_.lanes;
  const std::size_t packed = strips_bytes_ / kTileKeys * round_up(keys, strip_keys);
  std::fill(scratch + packed, scratch + strips_bytes_, std::byte{0});
  for (int first = 0; first < count; first += block_queries_, panels += panels_bytes_) {
    choice_.multiply(
        {.format = keys_.format,
         .depth = keys_.columns,
         .rows = &queries[first],
         .row_count = std::min(block_queries_, count - first),
         .panels = panels,
         .same_rows = same_queries,
         .strips = scratch,
         .strip_count = kTileKeys / strip_keys,
         .prefetch = kOneStream,
         .scales = is_scaled(layout_.type) ? reinterpret_cast<std::byte*>(scales.data()) : nullptr,
         .output = reinterpret_cast<std::byte*>(products + first * kScoreStride),
         .output_stride = kScoreStride * sizeof(float),
         .output_type = FloatType::F32,
         .columns = kTileKeys,
         .scratch = expanded});
  }
  return products;
}

}  // namespace moesaic::cpu
