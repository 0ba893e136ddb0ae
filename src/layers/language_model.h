#pragma once

#include "checkpoint/checkpoint.h"

namespace moesaic {

// LanguageModel says where a checkpoint keeps the weights of its language model.
struct LanguageModel {
  WeightScope root;
  WeightScope backbone;  // has `norm`
  WeightScope layers;
  WeightScope lm_head;
  WeightScope embedding = backbone / "embed_tokens";
};

// The backbone is `model`, or in a multimodal checkpoint `model.language_model` or `language_model.model`.
// Such a checkpoint's vision tower and projector are set aside, and never read.
LanguageModel find_language_model(const Config& config, const WeightScope& root);
void set_vision_tower_aside(const WeightScope& root);

}  // namespace moesaic
