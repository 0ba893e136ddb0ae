#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "program/sampling.h"

namespace moesaic {

// What a front end needs to know about the loaded model.
struct ModelInfo {
  int vocabulary_size = 0;
  int max_model_len = 0;
  std::vector<TokenId> eos_tokens;  // from generation_config.json, or else config.json; may be empty
  SamplingParams default_sampling;  // from generation_config.json
  float default_repetition_penalty = 1;
  float default_presence_penalty = 0;
  float default_frequency_penalty = 0;
  bool default_skip_special_tokens = true;
  std::optional<int> default_max_tokens;  // for chats
  std::optional<int> max_new_tokens;      // the operator's limit on every reply
};

// The stop tokens and the sampling defaults that a checkpoint and the options ask for. The sizes are left at
// zero.
ModelInfo read_generation_defaults(const std::filesystem::path& folder, const Config& config,
                                   const EngineOptions& options);

}  // namespace moesaic
