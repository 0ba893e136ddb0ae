#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/hub/names.h"

namespace moesaic {
namespace hub {

class Preview;

// These steps get the folder of a Preview before any weights are downloaded, and throw an Error if the model
// is not worth downloading. Both are set, or neither.
struct PreviewCheck {
  using Step = std::function<void(const std::filesystem::path& folder)>;

  Step of_config;   // The folder has only config.json and the other small files.
  Step of_headers;  // The folder has the vocabulary and the weights' headers too.
};

}  // namespace hub

struct HubOptions {
  std::optional<std::string> revision;  // If it is unset, the hub's default branch is used.
  // These two override the environment.
  std::optional<std::string> huggingface_token;
  std::optional<std::filesystem::path> cache;
  hub::Contents contents = hub::Contents::Model;
  hub::PreviewCheck check;
};

// Returns the folder that holds `model`: the path itself if it exists, or else the snapshot of that id in the
// hub's standard cache, downloaded first as far as it is missing. The hub is Hugging Face, or ModelScope
// under VLLM_USE_MODELSCOPE. Throws an Error if it is neither a folder nor an id.
std::filesystem::path resolve_model(const std::string& model, const HubOptions& options = {});

struct FoundModel {
  std::filesystem::path folder;
  std::shared_ptr<const hub::Preview> preview;  // This owns the folder, if the model is not on this machine.
};

// Finds a model as resolve_model() does, but never writes to the cache. If that has a complete copy, the hub
// is not asked, and otherwise the result is a preview.
FoundModel find_or_preview_model(const std::string& model, const HubOptions& options = {});

}  // namespace moesaic
