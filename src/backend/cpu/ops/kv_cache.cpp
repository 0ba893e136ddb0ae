#include "backend/cpu/ops/kv_cache.h"

#include <array>
#include <cstring>

#include "backend/cpu/ops/bound_op.h"
#include "program/caches.h"

namespace moesaic::cpu {
namespace {

// Puts a token's codes into the squares of a part.
template <std::size_t CodeBytes>
void spread(const std::byte* codes, std::size_t dim, std::size_t token, bool by_channel, std::byte* part) {
  if (by_channel) {
    for (std::size_t d = 0; d < dim; ++d)
      std::memcpy(part + (d * kSquareSide + token) * CodeBytes, codes + d * CodeBytes, CodeBytes);
    return;
  }
  for (std::size_t d = 0; d < dim; d += kSquareSide)
    std::memcpy(part + (d + token) * kSquareSide * CodeBytes, codes + d * CodeBytes, kSquareSide * CodeBytes);
}

}  // namespace

CacheLayout cache_layout(const Buffer& cache, const op::AttentionSpec& spec) {
  const CacheType type = cache_type(cache);
  const auto [first_dim, second_dim] = spec.padded_dims();
  return {type,
          spec.is_latent(),
          {first_dim, second_dim},
          {kKvBlockSize * cached_vector_bytes(type, first_dim),
           kKvBlockSize * cached_vector_bytes(type, second_dim)}};
}

RowKernel bind_row(Binder& binder, const op::CacheWrite& op) {
  const CacheLayout layout = cache_layout(binder.plan[op.cache], op.spec);
  const std::array vectors{binder.view(op.vectors[0]), binder.view(op.vectors[1])};
  binder.need_thread_scratch(std::max(layout.dims[0], layout.dims[1]) * code_bytes(layout.type));
  const BufferView slots = binder.view(op.slots);
  const BufferView cache = binder.view(op.cache);
  return [&kernels = binder.kernels, layout, kv_heads = op.spec.kv_heads, dims = op.spec.cached_dims(),
          vectors, slots, cache](int row, const Worker& worker) {
    const int slot = *slots.row<std::int32_t>(row);
    const std::size_t token = slot % kKvBlockSize;
    std::byte* part = cache.row(slot / kKvBlockSize);
    for (std::size_t head = 0; head < static_cast<std::size_t>(kv_heads); ++head) {
      for (const int index : {0, 1}) {
        const std::size_t padded = layout.dims[index];
        const bool by_channel = index == 0 && !layout.latent;
        std::memset(worker.scratch, 0, padded * code_bytes(layout.type));
        const float scale = kernels.encode_cached(
            layout.type, vectors[index].row<float>(row) + head * dims[index], dims[index], worker.scratch);
        if (is_scaled(layout.type)) {
          spread<1>(worker.scratch, padded, token, by_channel, part);
          std::memcpy(part + padded * kKvBlockSize + token * sizeof scale, &scale, sizeof scale);
        } else if (layout.type == CacheType::F32) {
          spread<4>(worker.scratch, padded, token, by_channel, part);
        } else {
          spread<2>(worker.scratch, padded, token, by_channel, part);
        }
        part += layout.part_bytes[index];
      }
    }
  };
}

}  // namespace moesaic::cpu
