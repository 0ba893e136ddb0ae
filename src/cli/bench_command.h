#pragma once

#include "cli/command.h"
#include "cli/model_source.h"
#include "engine/benchmark.h"

namespace moesaic {

class BenchCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  ModelSource source_;
  EngineOptions engine_options_;
  BenchmarkOptions options_;
  bool json_ = false;
};

}  // namespace moesaic
