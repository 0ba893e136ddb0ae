#pragma once

#include <optional>

#include "checkpoint/writer/writer.h"
#include "cli/command.h"
#include "flags/tables/model_source.h"

namespace moesaic {

class QuantizeCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  Scheme chosen_scheme() const;

  ModelSource source_;
  std::string out_;
  std::optional<Scheme> scheme_;
  int group_ = 0;
  bool int4_dense_ = false;
  WriteOptions options_;
};

}  // namespace moesaic
