#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/startup/startup_plan.h"

namespace moesaic {

// A StartupRequest holds the arguments of a StartupPlan.
struct StartupRequest {
  const std::filesystem::path& folder;
  const Config& config;
  const EngineOptions& options;
  NodeLayout where;
  Diagnostics diagnostics;
  std::vector<TakenMatrix>* matrices = nullptr;
  Evidence evidence = Evidence::Files;
  std::optional<std::string> layer_fault;  // why the draft layer could not be loaded, if that was tried
};

// Plans a start-up, and sets the plan's `speculation`. Speculation that was not asked for must not stop a
// launch line or shrink what it serves. So this takes the first of three plans that does neither: with the
// draft layer and look-ups, with look-ups alone, and without drafts. Only that plan logs, or reports faults.
// The method mtp gets the same treatment if the checkpoint's draft layers are DSpark's.
StartupPlan plan_startup(const StartupRequest& request);

// Throws an Error if plan_startup() would miss a draft layer in this model.
void check_drafting(const EngineOptions& options, const Model& model, const std::filesystem::path& folder);

}  // namespace moesaic
