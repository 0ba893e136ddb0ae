#pragma once

#include <functional>

#include "layers/model_builder.h"

namespace moesaic {

// Records the decoder layer of this number.
using RecordLayer = std::function<Value(int layer, Value x)>;

// Replaces finish_with_lm_head() in a family whose checkpoints may hold draft (MTP) layers, numbered on from
// the others. Only the first is ever run, and only if LoadOptions asks for it.
Model finish_with_draft(ModelBuilder& m, const Config& config, const WeightScope& w, Value hidden,
                        const RecordLayer& record_layer);

}  // namespace moesaic
