#include "tools/inspect/rank_forecast.h"

#include <map>
#include <tuple>

#include "models/registry.h"

namespace moesaic {
namespace {

bool leads_node(const ParallelLayout& layout, int rank) {
  return rank == layout.ranks_of_node(layout.node_of(rank)).first;
}

// Ranks of one kind take the same memory.
auto kind_of(const ParallelLayout& layout, const ExpertShape& experts, int rank) {
  return std::tuple(rank - layout.ranks_of_replica(layout.replica_of(rank)).first, leads_node(layout, rank),
                    layout.experts_of(rank, experts.count).count,
                    layout.expert_outputs_of(rank, experts.width).count,
                    layout.expert_outputs_of(rank, experts.hidden_size).count);
}

RankForecast forecast_rank(const Shard& shard, Backend& backend, const SchedulerLimits& limits) {
  const CacheRowBytes rows = shard.cache_row_bytes();
  const std::size_t cache_bytes = rows.kv_cache_bytes(limits);
  const std::size_t state_bytes = rows.state_cache_bytes(limits);
  return {shard.weight_bytes, cache_bytes, state_bytes,
          shard.compile_on(backend).buffer_bytes - cache_bytes - state_bytes};
}

}  // namespace

std::vector<RankForecast> forecast_local_ranks(const StartupPlan& startup) {
  std::vector<RankForecast> forecasts;
  for (const Shard& shard : startup.shards)
    forecasts.push_back(forecast_rank(shard, *shard.backend, startup.sizes.limits));
  return forecasts;
}

// Recording a rank takes a while, so only one of each kind is recorded.
std::vector<RankForecast> forecast_ranks(const std::filesystem::path& folder, const Config& config,
                                         const EngineOptions& options, const StartupPlan& startup,
                                         const std::vector<RankForecast>& local, Evidence evidence) {
  const ParallelLayout& layout = startup.node_layout.ranks;
  const Shard& first = startup.shards.front();
  const auto kind = [&](int rank) { return kind_of(layout, first.model.experts, rank); };
  std::map<decltype(kind(0)), RankForecast> by_kind;
  int next_local = layout.ranks_of_node(startup.node_layout.node).first;
  for (const RankForecast& forecast : local) by_kind[kind(next_local++)] = forecast;

  std::vector<Rank> unknown;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    if (by_kind.try_emplace(kind(rank)).second) unknown.push_back({layout, rank});
  }
  if (!unknown.empty()) {
    std::vector<std::string> repeated_faults;
    LoadOptions how = load_options(options);
    how.draft_layer = startup.sizes.limits.draft_layer;
    how.evidence = evidence;
    how.diagnostics = Diagnostics(repeated_faults);
    std::vector<Model> models = open_shards(folder, config, how, unknown);
    for (std::size_t index = 0; index < models.size(); ++index) {
      Shard shard(std::move(models[index]), options, startup.sizes.limits, layout.replicas(),
                  first.compile_options);
      shard.count_weight_bytes(leads_node(layout, unknown[index].number));
      shard.set_cache_size(startup.sizes);
      by_kind[kind(unknown[index].number)] = forecast_rank(shard, *first.backend, startup.sizes.limits);
    }
  }

  std::vector<RankForecast> forecasts(layout.ranks());
  for (int rank = 0; rank < layout.ranks(); ++rank) forecasts[rank] = by_kind[kind(rank)];
  return forecasts;
}

}  // namespace moesaic
