#include "layers/language_model.h"

#include "checkpoint/side_tensors.h"

namespace moesaic {

LanguageModel find_language_model(const Config& config, const WeightScope& root) {
  LanguageModel found{root, root / "model", root / "model.layers", root / "lm_head"};
  bool multimodal = config.has("vision_config");
  // Early NVFP4 files of Kimi-K2.5 have the last of these names.
  for (const char* nested : {"model.language_model", "language_model.model", "language_model"}) {
    const WeightScope backbone = root / nested;
    // transformers 5 renames Kimi-K2.5's layers to `blocks` when it saves them.
    const WeightScope layers = backbone / ((backbone / "blocks").empty() ? "layers" : "blocks");
    if (layers.empty()) continue;
    found.backbone = backbone;
    found.layers = layers;
    found.embedding = backbone / "embed_tokens";
    multimodal = true;
    break;
  }
  if (const WeightScope nested = root / "language_model.lm_head"; !nested.empty()) found.lm_head = nested;
  if (multimodal) set_vision_tower_aside(root);
  return found;
}

void set_vision_tower_aside(const WeightScope& root) {
  for (const std::string_view part : kVisionRoots) (root / part).set_aside();
}

}  // namespace moesaic
