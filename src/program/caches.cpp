#include "program/caches.h"

#include <algorithm>

#include "core/arithmetic.h"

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

int pad_state(int floats) { return round_up(floats, kStatePadding); }

Buffer state_buffer(const char* name, int floats) {
  return {.name = name, .rows = {RowDomain::StateSlots}, .width = floats, .role = BufferRole::Cache};
}

}  // namespace

Buffer cache_buffer(const op::AttentionSpec& spec, CacheType type) {
  std::size_t head_bytes = 0;
  for (const int dim : spec.padded_dims()) head_bytes += cached_vector_bytes(type, dim);
  return {.name = "kv cache",
          .rows = {spec.window > 0 ? RowDomain::WindowBlocks : RowDomain::KvBlocks},
          .format = std::ranges::find(kCacheFormats, type, &CacheFormat::type)->format,
          .width = spec.block_entries() * spec.kv_heads * static_cast<int>(head_bytes / code_bytes(type)),
          .role = BufferRole::Cache};
}

void set_cache_type(Program& program, CacheType type) {
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      if (const auto* write = std::get_if<op::CacheWrite>(&op); write != nullptr && !write->keeps_type)
        program[write->cache] = cache_buffer(write->spec, type);
    }
  }
}

CacheType cache_type(const Buffer& cache) {
  return std::ranges::find(kCacheFormats, cache.format, &CacheFormat::format)->type;
}

CacheType cache_type(const Program& program) {
  std::optional<CacheType> narrowest;
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      const auto* write = std::get_if<op::CacheWrite>(&op);
      if (write == nullptr || !write->spec.is_attended()) continue;
      const CacheType type = cache_type(program[write->cache]);
      if (!narrowest || code_bytes(type) < code_bytes(*narrowest)) narrowest = type;
    }
  }
  return narrowest.value_or(CacheType::Bf16);
}

int widest_window(const Program& program) {
  int window = 0;
  for (const std::vector<Op>& graph : program.graphs) {
    for (const Op& op : graph) {
      if (const auto* write = std::get_if<op::CacheWrite>(&op)) window = std::max(window, write->spec.window);
    }
  }
  return window;
}

Buffer conv_state_buffer(int channels, int taps, int log_tokens) {
  return state_buffer("conv state", pad_state(channels) * (taps - 1 + 2 * log_tokens));
}

Buffer delta_state_buffer(const op::DeltaRuleSpec& spec, int log_tokens) {
  const int key = pad_state(spec.key_dim);
  const int value = pad_state(spec.value_dim);
  const int gates = pad_state(spec.decay_width() + 1);
  return state_buffer("delta state",
                      spec.value_heads * (key * value + 2 * log_tokens * (key + value + gates)));
}

void set_log_tokens(Program& program, int log_tokens) {
  for (std::vector<Op>& graph : program.graphs) {
    for (Op& op : graph) {
      if (auto* conv = std::get_if<op::CausalConv>(&op)) {
        conv->log_tokens = log_tokens;
        program[conv->state] = conv_state_buffer(program[conv->input].width, conv->taps, log_tokens);
      } else if (auto* delta = std::get_if<op::DeltaRule>(&op)) {
        delta->log_tokens = log_tokens;
        program[delta->state] = delta_state_buffer(delta->spec, log_tokens);
      }
    }
  }
}

}  // namespace moesaic
