#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"

namespace moesaic {

class Tokenizer;

// Returns what the nodes of a deployment must have in common: the build, the checkpoint's description, the
// tokenizer if there is one, and some flags. Names and values are written for the user who reads a refusal.
std::vector<std::pair<std::string, std::string>> facts_to_agree_on(const std::filesystem::path& folder,
                                                                   const Config& config,
                                                                   const EngineOptions& options,
                                                                   const Tokenizer* tokenizer);

}  // namespace moesaic
