#pragma once

#include "cli/command.h"
#include "flags/tables/model_source.h"
#include "tools/bench/benchmark.h"

namespace moesaic {

class BenchCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  ModelSource source_;
  EngineOptions engine_options_;
  BenchmarkOptions options_;
  // If either is given, only the cases that they name are run.
  std::vector<int> prefill_;
  std::vector<DecodeCase> decode_;
  bool json_ = false;
};

}  // namespace moesaic
