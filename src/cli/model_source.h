#pragma once

#include <optional>
#include <string>

#include "cli/command.h"
#include "server/served_model.h"

namespace moesaic {

// Which checkpoint a command opens, as its flags tell.
class ModelSource {
 public:
  FlagGroup location_flags();
  // Those, and the flags about prompts.
  std::vector<FlagGroup> flags();

  // MODEL as it was typed. Throws an Error if it was not given.
  const std::string& name() const;
  const std::optional<std::string>& chat_template() const { return chat_template_; }
  // Never uses the network: throws an Error for a Hugging Face id that is not whole in the cache.
  std::filesystem::path local_folder() const;
  // Downloads the checkpoint if need be.
  std::filesystem::path folder() const;
  // `folder` is the checkpoint's. Downloads another tokenizer if need be.
  ServedModel load(const std::filesystem::path& folder, const EngineOptions& options) const;

 private:
  std::string name_;
  std::string revision_ = "main";
  std::optional<std::string> tokenizer_;
  std::optional<std::string> chat_template_;
};

}  // namespace moesaic
