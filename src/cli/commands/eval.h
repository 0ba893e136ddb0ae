#pragma once

#include <optional>
#include <string>

#include "cli/command.h"
#include "flags/tables/model_source.h"
#include "tools/eval/remote_model.h"
#include "tools/eval/text_windows.h"

namespace moesaic {

class EvalCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  void check_flags() const;
  Evaluation measure() const;

  ModelSource source_;
  EngineOptions engine_options_;
  std::string text_file_;
  WindowOptions window_options_;
  std::optional<std::string> other_model_;
  std::optional<std::string> url_;
  RemoteOptions remote_options_;
  bool json_ = false;
};

}  // namespace moesaic
