#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/hub.h"
#include "flags/parser/flag.h"
#include "generate/text_model.h"

namespace moesaic {

// Finds which checkpoint a command opens, as its flags tell.
class ModelSource {
 public:
  FlagGroup location_flags();
  // Returns location_flags() and the flags about prompts.
  std::vector<FlagGroup> flags();

  bool has_name() const { return !name_.empty(); }
  // Returns MODEL as it was typed. Throws an Error if it was not given.
  const std::string& name() const;
  const std::optional<std::string>& chat_template() const { return chat_template_; }
  const std::optional<std::string>& revision() const { return hub_.revision; }

  // The methods below download what the hub's cache lacks. After forbid_downloads() they throw an Error
  // instead.
  void forbid_downloads() { hub_.may_download = false; }
  std::filesystem::path folder() const;
  // Finds another model on the same hub and in the same cache.
  std::filesystem::path folder_of_another(const std::string& name) const;
  // In the next two, `folder` holds the checkpoint.
  std::filesystem::path tokenizer_folder(const std::filesystem::path& folder) const;
  TextModel load(const std::filesystem::path& folder, const EngineOptions& options,
                 std::function<void(bool failed)> ended = {}) const;

 private:
  std::string name_;
  HubOptions hub_;
  std::optional<std::string> tokenizer_;
  std::optional<std::string> tokenizer_revision_;
  std::optional<std::string> chat_template_;
};

}  // namespace moesaic
