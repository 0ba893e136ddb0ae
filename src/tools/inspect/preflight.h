#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "comm/traffic.h"
#include "tools/inspect/matrix_groups.h"
#include "tools/inspect/rank_forecast.h"

namespace moesaic {

// A forecast says how the model would run. Its memory figures are for this node.
struct Forecast {
  std::string isa;  // empty if the flag is at fault
  bool on_host = true;
  int threads = 0;
  bool fused = false;
  Sizes sizes;
  std::string cache_type;
  std::string speculation;

  std::size_t weight_bytes = 0;
  std::size_t resident_bytes = 0;  // the part that cannot be paged out to the files
  CacheRowBytes cache_rows;        // of one replica
  std::size_t cache_bytes = 0;     // when it is full
  std::size_t state_bytes = 0;     // likewise
  std::size_t scratch_bytes = 0;
  std::size_t machine_bytes = 0;

  // The members below describe the whole deployment, assuming that the other nodes are like this one.
  ParallelLayout layout;
  std::vector<RankForecast> ranks;  // one for each
  comm::Traffic traffic;            // for each token

  std::size_t needed_bytes() const { return resident_bytes + cache_bytes + state_bytes + scratch_bytes; }
};

// Preflight holds what is known of a start-up without reading a matrix. A fault may leave parts empty.
struct Preflight {
  Evidence evidence = Evidence::Files;
  std::optional<std::uint64_t> download_bytes;  // set if the model is only on the hub
  std::string architecture;
  std::string dialect;
  std::vector<MatrixGroup> matrices;
  WeightLayout layout = WeightLayout::Tiled;
  std::optional<Forecast> forecast;
  std::vector<std::string> faults;
  // Each of these is a phrase that follows "Assumed:" or "Not checked:".
  std::vector<std::string> assumptions;
  std::vector<std::string> unchecked;

  // Returns the number of faults other than a want of memory.
  std::size_t obstacles() const { return faults.size() - (forecast && !forecast->sizes.fits ? 1 : 0); }
  // Returns nothing if a fault leaves the sizes unknown.
  std::optional<bool> fits() const;
  WeightLayout layout_of(const MatrixGroup& group) const;
};

// Returns the config that is to be inspected alone, if `model` is a JSON file or a folder that holds only a
// config.json.
std::optional<std::filesystem::path> find_lone_config(const std::filesystem::path& model);

// Does all that an EngineClient does before it reads the matrices, and goes on after a fault. With
// Evidence::Config, `folder` is the config's file.
Preflight run_preflight(const std::filesystem::path& folder, EngineOptions options, Evidence evidence);

}  // namespace moesaic
