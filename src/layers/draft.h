#pragma once

#include <functional>

#include "layers/language_model.h"
#include "layers/model_builder.h"

// These functions replace finish_with_lm_head() in a family whose checkpoints may hold draft (MTP) layers.
// Only the first such layer is ever run, and only if LoadOptions asks for it.
namespace moesaic {

// Records the decoder layer of this number from these weights.
using RecordLayer = std::function<Value(const WeightScope& layer, int number, Value x)>;

// DeepSeek's draft layers are numbered on from the others.
Model finish_with_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                        const RecordLayer& record_layer);

// Qwen's draft layers are under `mtp`, and numbered from 0.
Model finish_with_qwen_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                             const RecordLayer& record_layer);

}  // namespace moesaic
