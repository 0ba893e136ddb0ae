#pragma once

#include "cli/command.h"
#include "flags/tables/model_source.h"

namespace moesaic {

class DownloadCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override { return {source_.location_flags()}; }
  void run() override;

 private:
  ModelSource source_;
};

}  // namespace moesaic
