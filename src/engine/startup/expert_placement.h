#pragma once

#include <filesystem>
#include <functional>

#include "engine/expert_load.h"
#include "engine/startup/shard.h"

// With --cpu-moe, these functions settle which experts each GPU has beside the host.
namespace moesaic {

// Reads a saved reply of /v1/expert_load. It may have one layer more or less than the model, since a draft
// layer counts only if it is loaded.
ExpertCounts read_expert_load(const std::filesystem::path& path, const Model& model);

// Returns whether the model has experts that may follow the load, and both sides give the same bits for them.
bool experts_can_migrate(PartitionedBackend& backend, const Program& program);

// Returns how many of each layer's `experts` the GPUs get: those of --gpu-experts, or else as many as `fit`.
int choose_gpu_experts(const EngineOptions& options, int experts, const std::function<bool(int)>& fit);

}  // namespace moesaic
