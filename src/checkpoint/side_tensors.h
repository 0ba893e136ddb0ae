#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace moesaic {

// A multimodal checkpoint keeps its vision tower and its projector under these names.
inline constexpr auto kVisionRoots = std::to_array<std::string_view>(
    {"visual", "vision_tower", "mm_projector", "multi_modal_projector", "patch_merge_mlp", "model.visual",
     "model.vision_tower", "model.mm_projector", "model.multi_modal_projector"});

// A side tensor belongs to no layer that a model describes, but its purpose is known.
enum class SideTensor {
  Unneeded,
  CacheQuantization,  // The weights do not depend on it, so a float cache is valid.
  Transform,          // It transforms activations, so ignoring it would give wrong output.
  ForeignCodes,       // AWQ and GPTQ keep a layer's codes in it.
};

std::optional<SideTensor> classify_side_tensor(std::string_view name);

}  // namespace moesaic
