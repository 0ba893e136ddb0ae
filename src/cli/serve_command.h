#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/model_source.h"

namespace moesaic {

// What serve's flags set. `inspect` takes the same.
struct ServeSettings {
  std::vector<FlagGroup> flags();

  ModelSource source;
  EngineOptions engine_options;
  std::string host = "0.0.0.0";
  int port = 8000;
  std::vector<std::string> served_names;
};

class ServeCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override { return settings_.flags(); }
  void run() override;

 private:
  ServeSettings settings_;
};

}  // namespace moesaic
