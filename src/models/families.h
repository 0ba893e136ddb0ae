#pragma once

#include "checkpoint/checkpoint.h"
#include "layers/model.h"

// Each family is one file in this folder, and a line in registry.cpp.
namespace moesaic::models {

Model deepseek_v3(const Config& config, const WeightScope& w);
Model granite_moe(const Config& config, const WeightScope& w);
Model llama(const Config& config, const WeightScope& w);
Model pangu_ultra_moe(const Config& config, const WeightScope& w);
Model qwen3(const Config& config, const WeightScope& w);
Model qwen3_moe(const Config& config, const WeightScope& w);

}  // namespace moesaic::models
