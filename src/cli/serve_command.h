#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/model_source.h"

namespace moesaic {

class ServeCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  ModelSource source_;
  EngineOptions engine_options_;
  std::string host_ = "0.0.0.0";
  int port_ = 8000;
  std::vector<std::string> served_names_;
};

}  // namespace moesaic
