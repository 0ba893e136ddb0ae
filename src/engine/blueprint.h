#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "engine/devices.h"
#include "engine/faults.h"
#include "engine/sizing.h"
#include "layers/model.h"

namespace moesaic {

// All that start-up settles before it reads a matrix.
struct Blueprint {
  // If the faults are listed, not thrown, a part that one has spoilt is left as it is here. Without a model
  // there are no sizes and no plan.
  Blueprint(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
            Faults faults = {}, std::vector<TakenMatrix>* matrices = nullptr);

  std::optional<Model> model;
  std::unique_ptr<Backend> backend;
  int threads = 0;
  WeightLayout layout = WeightLayout::Tiled;
  bool fused = false;
  std::size_t weight_bytes = 0;
  std::size_t resident_bytes = 0;  // of those, what the system cannot page out to the files
  std::size_t page_bytes = 0;      // of KV cache, over all layers
  Sizes sizes;
  Plan plan;
};

}  // namespace moesaic
