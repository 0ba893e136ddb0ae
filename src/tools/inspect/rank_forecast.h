#pragma once

#include "engine/startup/startup_plan.h"

namespace moesaic {

// The memory that a rank would take.
struct RankForecast {
  WeightBytes weights;
  std::size_t cache_bytes = 0;  // when it is full
  std::size_t scratch_bytes = 0;
};

RankForecast forecast_rank(const Shard& shard, const Sizes& sizes);

// For every rank of the start-up plan's deployment, those of other nodes too.
std::vector<RankForecast> forecast_ranks(const std::filesystem::path& folder, const Config& config,
                                         const EngineOptions& options, const StartupPlan& startup);

}  // namespace moesaic
