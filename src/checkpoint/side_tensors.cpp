#include "checkpoint/side_tensors.h"

#include <algorithm>
#include <array>

namespace moesaic {
namespace {

struct Ending {
  std::string_view text;  // whole parts of a dotted name
  SideTensor kind;
};

using enum SideTensor;

constexpr std::array kEndings{
    Ending{"rotary_emb.inv_freq", Unneeded},  // follows from the config
    Ending{"rotary_emb.cos_cached", Unneeded},
    Ending{"rotary_emb.sin_cached", Unneeded},
    Ending{"rot.weight", Unneeded},  // unless a draft layer takes it
    // ModelSlim's C8 and FAKQuant
    Ending{"kv_cache_scale", CacheQuantization},
    Ending{"kv_cache_offset", CacheQuantization},
    Ending{"fa_q.scale", CacheQuantization},
    Ending{"fa_k.scale", CacheQuantization},
    Ending{"fa_v.scale", CacheQuantization},
    Ending{"fa_q.offset", CacheQuantization},
    Ending{"fa_k.offset", CacheQuantization},
    Ending{"fa_v.offset", CacheQuantization},
    // compressed-tensors and fp8
    Ending{"q_scale", CacheQuantization},
    Ending{"k_scale", CacheQuantization},
    Ending{"v_scale", CacheQuantization},
    Ending{"kv_scale", CacheQuantization},
    Ending{"q_zero_point", CacheQuantization},
    Ending{"k_zero_point", CacheQuantization},
    Ending{"v_zero_point", CacheQuantization},
    Ending{"q_proj.output_scale", CacheQuantization},
    Ending{"k_proj.output_scale", CacheQuantization},
    Ending{"v_proj.output_scale", CacheQuantization},
    Ending{"prob_output_scale", CacheQuantization},
    Ending{"k_bias", CacheQuantization},
    Ending{"v_bias", CacheQuantization},
    // ModelSlim's online rotation and unfused smoothing
    Ending{"heads_rotation", Transform},
    Ending{"kronecker_rotation_m", Transform},
    Ending{"kronecker_rotation_n", Transform},
    Ending{"div.mul_scale", Transform},
    Ending{"qweight", ForeignCodes},
};

bool is_under(std::string_view name, std::string_view root) {
  return name.starts_with(root) && name.substr(root.size()).starts_with('.');
}

}  // namespace

std::optional<SideTensor> classify_side_tensor(std::string_view name) {
  // A vision tower never runs, so it does not matter how it was quantized.
  if (std::ranges::any_of(kVisionRoots, [&](std::string_view root) { return is_under(name, root); }))
    return std::nullopt;
  for (const auto& [text, kind] : kEndings) {
    if (name.ends_with(text) && (name.size() == text.size() || name[name.size() - text.size() - 1] == '.'))
      return kind;
  }
  return std::nullopt;
}

}  // namespace moesaic
