#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/hub/hub.h"
#include "flags/parser/flag.h"
#include "generate/text_model.h"
#include "tools/inspect/launch.h"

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
  const TemplateChoice& chat_template() const { return chat_template_; }
  const std::optional<std::string>& revision() const { return hub_.revision; }

  // Returns the launch that has this source's tokenizer and chat template.
  Launch launch(const EngineOptions& options, TextUse text_use) const;

  // The next five download what the hub's cache lacks. This one takes any model.
  std::filesystem::path download() const { return resolve_model(name(), hub_); }
  // Before it downloads weights, this refuses an unsupported kind of model, and then calls `check` with the
  // folder of a hub::Preview.
  std::filesystem::path download(const std::optional<std::string>& hf_overrides,
                                 hub::PreviewCheck::Step check) const;
  // Before it downloads weights, this throws an Error if the launch would not start.
  std::filesystem::path folder(const Launch& launch) const;
  // Does the same for scoring a text.
  std::filesystem::path folder_to_score(EngineOptions options) const;
  // Finds another model to score a text with, which runs as it is stored, on the same hub and in the same
  // cache.
  std::filesystem::path folder_of_another(const std::string& name) const;

  // These two download no weights, and leave the cache as it is.
  FoundModel find_or_preview() const { return find_or_preview_model(name(), hub_); }
  FoundModel find_or_preview_tokenizer() const;

  // `folder` holds the checkpoint.
  TextModel load(const std::filesystem::path& folder, const EngineOptions& options,
                 std::function<void(bool failed)> ended = {}) const;

 private:
  HubOptions tokenizer_options() const;
  std::filesystem::path download_tokenizer() const;

  std::string name_;
  HubOptions hub_;
  std::optional<std::string> tokenizer_;
  std::optional<std::string> tokenizer_revision_;
  TemplateChoice chat_template_;
};

}  // namespace moesaic
