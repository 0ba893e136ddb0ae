#pragma once

#include "cli/command.h"
#include "cli/commands/serve.h"

namespace moesaic {

class InspectCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  ServeSettings settings_;
  bool json_ = false;
};

}  // namespace moesaic
