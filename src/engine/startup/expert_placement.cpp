#include "engine/startup/expert_placement.h"

#include <algorithm>
#include <climits>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "core/error.h"
#include "core/json.h"
#include "engine/startup/self_test.h"

namespace moesaic {

ExpertCounts read_expert_load(const std::filesystem::path& path, const Model& model) {
  const Json saved = read_json(path);
  const auto refuse = [&](const std::string& fault) { fail("--expert-load {}: {}", path.string(), fault); };
  if (!saved.contains("layers") || !saved["layers"].is_array())
    refuse("expected the reply of /v1/expert_load, which has a list called layers");
  ExpertCounts load;
  for (const Json& layer : saved["layers"]) {
    const auto is_count = [](const Json& count) { return count.is_number_unsigned() && count <= INT64_MAX; };
    if (!layer.is_array() || std::ssize(layer) != model.experts.count ||
        !std::all_of(layer.begin(), layer.end(), is_count))
      refuse(fmt::format("layers[{}] must have a count for each of the model's {} experts", load.size(),
                         model.experts.count));
    load.push_back(layer.get<std::vector<std::int64_t>>());
  }
  const auto layers = std::ranges::count_if(model.program.graphs | std::views::join, [](const Op& op) {
    return std::holds_alternative<op::GroupByExpert>(op);
  });
  if (load.empty() || std::abs(std::ssize(load) - layers) > 1)
    refuse(fmt::format("it has {} layers, but the model has {} with experts", load.size(), layers));
  return load;
}

bool experts_can_migrate(PartitionedBackend& backend, const Program& program) {
  const auto results_with = [&](int device_experts) {
    const ExpertPlacement before = std::exchange(backend.placement, {.device_experts = device_experts});
    std::vector<float> results = migrating_expert_results(backend, program);
    backend.placement = before;
    return results;
  };
  const std::vector<float> on_host = results_with(0);
  return !on_host.empty() && results_with(INT_MAX) == on_host;
}

int choose_gpu_experts(const EngineOptions& options, int experts, const std::function<bool(int)>& fit) {
  if (options.gpu_experts > experts)
    fail("--gpu-experts {}: the model has {} experts in a layer", *options.gpu_experts, experts);
  if (options.gpu_experts) return *options.gpu_experts;
  const auto counts = std::views::iota(1, experts + 1);
  return static_cast<int>(std::ranges::partition_point(counts, fit) - counts.begin());
}

}  // namespace moesaic
