#include "program/caches.h"

#include <algorithm>

namespace moesaic {
namespace {

struct CacheFormat {
  CacheType type;
  RowFormat format;
};

constexpr CacheFormat kCacheFormats[] = {
    {CacheType::F32, RowFormat::F32},         {CacheType::Bf16, RowFormat::Bf16},
    {CacheType::F16, RowFormat::F16},         {CacheType::Int8, RowFormat::ScaledInt8},
    {CacheType::E4M3, RowFormat::ScaledE4M3},
};

}  // namespace

Buffer cache_buffer(const op::AttentionSpec& spec, CacheType type) {
  std::size_t head_bytes = 0;
  for (const int dim : spec.padded_dims()) head_bytes += cached_vector_bytes(type, dim);
  return {.name = "kv cache",
          .rows = {RowDomain::KvBlocks},
          .format = std::ranges::find(kCacheFormats, type, &CacheFormat::type)->format,
          .width = kKvBlockSize * spec.kv_heads * static_cast<int>(head_bytes / code_bytes(type)),
          .role = BufferRole::Cache};
}

void set_cache_type(Program& program, CacheType type) {
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      if (const auto* write = std::get_if<op::CacheWrite>(&op))
        program[write->cache] = cache_buffer(write->spec, type);
    }
  }
}

CacheType cache_type(const Buffer& cache) {
  return std::ranges::find(kCacheFormats, cache.format, &CacheFormat::format)->type;
}

CacheType cache_type(const Program& program) {
  const auto cache = std::ranges::find(program.buffers, BufferRole::Cache, &Buffer::role);
  return cache == program.buffers.end() ? CacheType::Bf16 : cache_type(*cache);
}

}  // namespace moesaic
