#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "checkpoint/tensor_store.h"

namespace moesaic {

// A multimodal checkpoint keeps its vision tower and its projector under these names.
inline constexpr auto kVisionRoots = std::to_array<std::string_view>(
    {"visual", "vision_tower", "mm_projector", "multi_modal_projector", "patch_merge_mlp", "model.visual",
     "model.vision_tower", "model.mm_projector", "model.multi_modal_projector", "vision", "aligner",
     "image_start", "image_end", "image_newline", "image_pad"});

// A side tensor belongs to no layer that a model describes, but its purpose is known.
enum class SideTensor {
  Unneeded,
  CacheQuantization,  // The weights do not depend on it, so a float cache is valid.
  CacheRotation,      // It and a partner rotate what is cached, so that a quantized cache loses less.
  Transform,          // It transforms activations, so ignoring it would give wrong output.
  ForeignCodes,       // AWQ and GPTQ keep a layer's codes in it.
};

std::optional<SideTensor> classify_side_tensor(std::string_view name);

// Throws an Error unless this CacheRotation and its partner cancel, so that leaving both out changes nothing.
void check_cache_rotation(TensorStore& tensors, const Tensor& rotation);

}  // namespace moesaic
