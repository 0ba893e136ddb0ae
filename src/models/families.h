#pragma once

#include "checkpoint/checkpoint.h"
#include "layers/model.h"
#include "program/parallel_layout.h"

// Each family is one file in this folder, and a line in registry.cpp.
namespace moesaic::models {

Model deepseek_v3(const Config& config, const WeightScope& w, const Rank& rank);
Model granite_moe(const Config& config, const WeightScope& w, const Rank& rank);
Model llama(const Config& config, const WeightScope& w, const Rank& rank);
Model pangu_ultra_moe(const Config& config, const WeightScope& w, const Rank& rank);
Model qwen3(const Config& config, const WeightScope& w, const Rank& rank);
Model qwen3_moe(const Config& config, const WeightScope& w, const Rank& rank);

}  // namespace moesaic::models
