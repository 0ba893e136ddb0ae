#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "flags/tables/model_source.h"

namespace moesaic {

// Each field is the flag of the same name. An unset one comes from the checkpoint.
struct ChatSettings {
  std::optional<std::string> system;
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<int> max_tokens;
  bool parse_control_tokens = false;
};

class ChatCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  ModelSource source_;
  EngineOptions engine_options_;
  ChatSettings settings_;
};

}  // namespace moesaic
