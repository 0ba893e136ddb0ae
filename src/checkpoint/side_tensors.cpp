#include "checkpoint/side_tensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "checkpoint/stored_grid.h"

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
    // ModelSlim's C8 for an indexer, and its rotations there and in Qwen4's attention (OSCAR)
    Ending{"fa3_q.scale", CacheQuantization},
    Ending{"fa3_k.scale", CacheQuantization},
    Ending{"fa3_q.offset", CacheQuantization},
    Ending{"fa3_k.offset", CacheQuantization},
    Ending{"q_rot", CacheRotation},
    Ending{"k_rot", CacheRotation},
    Ending{"v_rot", CacheRotation},
    Ending{"o_rot", CacheRotation},
    // compressed-tensors and fp8
    Ending{"q_scale", CacheQuantization},
    Ending{"k_scale", CacheQuantization},
    Ending{"v_scale", CacheQuantization},
    Ending{"_k_scale", CacheQuantization},
    Ending{"_v_scale", CacheQuantization},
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

// Queries and keys meet in a dot product, so Q^T K must be the identity. Values pass through V and then O, so
// O V must be.
void check_cache_rotation(TensorStore& tensors, const Tensor& rotation) {
  constexpr std::int64_t kMaxWidth = 512;
  constexpr float kTolerance = 1.0F / 64;  // Entries that are rounded to bf16 cost at most half of this.
  constexpr std::string_view kLetters = "qkov";  // Neighbours are partners.
  std::string name = rotation.name;
  char& letter = name[name.size() - std::string_view("q_rot").size()];
  const std::size_t kind = kLetters.find(letter);
  letter = kLetters[kind ^ 1];
  const Tensor& partner = tensors.take(name);
  if (kind % 2 != 0) return;  // Each pair is checked once.

  const Shape& shape = rotation.shape;
  if (shape.size() != 2 || shape[0] != shape[1] || shape[0] > kMaxWidth || partner.shape != shape) {
    rotation.reject(fmt::format("and {} should be square matrices of one size, up to {}", name, kMaxWidth));
  }
  const std::vector<float> left = read_numbers(rotation, Numbers::Float);
  const std::vector<float> right = read_numbers(partner, Numbers::Float);
  if (!rotation.has_values()) return;
  const std::size_t width = shape[0];
  for (std::size_t row = 0; row < width; ++row) {
    std::vector<float> errors(width);
    errors[row] = -1;
    for (std::size_t inner = 0; inner < width; ++inner) {
      const float factor = kind == 0 ? left[inner * width + row] : left[row * width + inner];
      for (std::size_t column = 0; column < width; ++column)
        errors[column] += factor * right[inner * width + column];
    }
    if (!std::ranges::all_of(errors, [](float error) { return std::abs(error) <= kTolerance; }))
      rotation.reject(
          fmt::format("does not cancel {}, and a rotation that changes the result is not supported", name));
  }
}

}  // namespace moesaic
