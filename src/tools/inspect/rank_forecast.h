#pragma once

#include "engine/startup/startup_plan.h"

namespace moesaic {

// A RankForecast gives the memory that one rank would take.
struct RankForecast {
  WeightBytes weights;
  std::size_t cache_bytes = 0;  // when it is full
  std::size_t state_bytes = 0;  // likewise
  std::size_t scratch_bytes = 0;
};

// Forecasts each of this node's ranks.
std::vector<RankForecast> forecast_local_ranks(const StartupPlan& startup);

// Forecasts every rank of the deployment, given the `local` forecasts. The ranks of other nodes are taken to
// have this node's back end.
std::vector<RankForecast> forecast_ranks(const std::filesystem::path& folder, const Config& config,
                                         const EngineOptions& options, const StartupPlan& startup,
                                         const std::vector<RankForecast>& local, Evidence evidence);

}  // namespace moesaic
