#pragma once

#include <filesystem>
#include <vector>

#include "cli/command.h"
#include "flags/tables/model_source.h"
#include "flags/tables/parallel_flags.h"
#include "server/options.h"

namespace moesaic {

// What serve's flags set. `inspect` takes the same.
struct ServeSettings {
  std::vector<FlagGroup> flags();
  // Throws an Error if the checkpoint in `folder` cannot be sharded as the flags ask.
  void check_sharding(const std::filesystem::path& folder) const;

  ModelSource source;
  EngineOptions engine_options;
  ServerOptions server_options;
};

class ServeCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override { return settings_.flags(); }
  void run() override;

 private:
  ServeSettings settings_;
};

}  // namespace moesaic
