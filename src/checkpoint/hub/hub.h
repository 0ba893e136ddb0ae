#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/names.h"

namespace moesaic {

struct HubOptions {
  std::optional<std::string> revision;  // If it is unset, the hub's default branch is used.
  // These two override the environment.
  std::optional<std::string> huggingface_token;
  std::optional<std::filesystem::path> cache;
  hub::Contents contents = hub::Contents::Model;
  bool may_download = true;
};

// Returns the folder that holds `model`: the path itself if it exists, or else the snapshot of that id in the
// hub's standard cache, downloaded first as far as it is missing. The hub is Hugging Face, or ModelScope
// under VLLM_USE_MODELSCOPE. Throws an Error if it is neither a folder nor an id.
std::filesystem::path resolve_model(const std::string& model, const HubOptions& options = {});

}  // namespace moesaic
