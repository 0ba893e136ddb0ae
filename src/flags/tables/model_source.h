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
  bool has_other_tokenizer() const { return tokenizer_revision_ || tokenizer_.value_or(name_) != name_; }
  // Returns MODEL as it was typed. Throws an Error if it was not given.
  const std::string& name() const;
  const std::optional<std::string>& chat_template() const { return chat_template_; }
  const std::optional<std::string>& revision() const { return hub_.revision; }

  using Check = std::function<void(const std::filesystem::path& preview)>;

  // The next three download what the hub's cache lacks. download() takes any model that passes `check`, which
  // is as in HubOptions.
  std::filesystem::path download(Check check = {}) const;
  // Before it downloads weights, this throws an Error if the model would not open with these options.
  std::filesystem::path folder(const EngineOptions& options, const Check& further_check = {}) const;
  // Finds another model, which runs as it is stored, on the same hub and in the same cache.
  std::filesystem::path folder_of_another(const std::string& name) const;

  // These two download no weights, and leave the cache as it is.
  FoundModel find_or_preview() const { return find_or_preview_model(name(), hub_); }
  // Returns nothing if the tokenizer is the model's own.
  std::optional<FoundModel> find_or_preview_tokenizer() const;

  // `folder` holds the checkpoint.
  TextModel load(const std::filesystem::path& folder, const EngineOptions& options,
                 std::function<void(bool failed)> ended = {}) const;

 private:
  HubOptions tokenizer_options() const;

  std::string name_;
  HubOptions hub_;
  std::optional<std::string> tokenizer_;
  std::optional<std::string> tokenizer_revision_;
  std::optional<std::string> chat_template_;
};

}  // namespace moesaic
