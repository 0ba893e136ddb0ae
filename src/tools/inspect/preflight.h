#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "comm/traffic.h"
#include "tools/inspect/launch.h"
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
  std::string expert_placement;  // empty without --cpu-moe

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
  bool model_found = true;  // If this is false, one of the faults says why nothing of the model was seen.
  Evidence evidence = Evidence::Files;
  std::optional<std::uint64_t> download_bytes;   // set if the model is only on the hub
  std::optional<std::string> checkpoint_folder;  // set if a lone config lies among its checkpoint's files
  std::string architecture;
  std::string dialect;
  std::vector<MatrixGroup> matrices;
  WeightLayout layout = WeightLayout::Tiled;
  std::optional<Forecast> forecast;
  std::vector<std::string> faults;
  // Each of these is a phrase that follows "Assumed:" or "Not checked:".
  std::vector<std::string> assumptions;
  std::vector<std::string> unchecked;

  // Returns whether there is no fault but a want of memory, or nothing if the only fault is that the model
  // was not found.
  std::optional<bool> opens() const;
  // Returns nothing if a fault leaves the sizes unknown.
  std::optional<bool> fits() const;
  std::string describe_layout(const MatrixGroup& group) const;
  // Returns the size of the n-gram tables, which are read from disk and count as no memory.
  std::size_t table_bytes() const;
};

// Does all that start-up does before it reads the matrices, and goes on after a fault. `model` is a
// checkpoint's folder, or with Evidence::Config a config file.
Preflight run_preflight(const std::filesystem::path& model, const Launch& launch, Evidence evidence);

// Makes the same checks on the folder of a hub::Preview, for this node alone, and throws the first fault that
// is sure to stop its start-up.
void check_preview(const std::filesystem::path& folder, const Launch& launch);

}  // namespace moesaic
