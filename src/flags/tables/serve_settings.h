#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "engine/options.h"
#include "flags/parser/flag.h"
#include "flags/tables/model_source.h"
#include "flags/tables/server_flags.h"
#include "server/options.h"

namespace moesaic {

// Holds what the flags of `serve` set. `inspect` and the library take the same flags.
struct ServeSettings {
  // The flags write into this object.
  std::vector<FlagGroup> flags(Serving serving = Serving::Http);
  // Throws an Error if `model`, a folder or a config file, cannot be sharded as the flags ask.
  void check_sharding(const std::filesystem::path& model) const;
  // Returns the launch that the flags describe, which refers to this object.
  Launch launch() const;
  // Finds the checkpoint, checks it, and loads it. For `ended`, see EngineHost.
  TextModel load(std::function<void(bool failed)> ended = {}) const;

  ModelSource source;
  EngineOptions engine_options = options_with_speculation();
  ServerOptions server_options;
};

}  // namespace moesaic
