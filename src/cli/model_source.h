#pragma once

#include <optional>
#include <string>

#include "cli/command.h"
#include "server/served_model.h"

namespace moesaic {

// Which checkpoint a command opens, as its flags tell.
class ModelSource {
 public:
  FlagGroup flags();

  // MODEL as it was typed. Throws an Error if it was not given.
  const std::string& name() const;
  // Downloads the checkpoint if need be.
  ServedModel load(const EngineOptions& options) const;

 private:
  std::string name_;
  std::string revision_ = "main";
  std::optional<std::string> chat_template_;
};

}  // namespace moesaic
