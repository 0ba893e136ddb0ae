#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "sched/request.h"

namespace moesaic {

// What a request gets for the parameters that it leaves unset.
struct GenerationDefaults {
  static constexpr int kCompletionTokens = 16;  // This is `max_tokens` for a prompt that is not a chat.

  // Returns the most tokens that a reply may have, if the context has `room` for so many.
  int reply_tokens(std::optional<int> max_tokens, int room) const;

  std::vector<TokenId> eos_tokens;  // These come from generation_config.json, or else from config.json.
  SamplingParams sampling;
  Penalties penalties;
  bool skip_special_tokens = true;
  std::optional<int> chat_tokens;     // This is `max_tokens` for a chat.
  std::optional<int> max_new_tokens;  // This is the operator's limit on every reply.
};

// Reads the checkpoint's generation_config.json, and applies --generation-config and
// --override-generation-config. `config` is the model's.
GenerationDefaults read_generation_defaults(const std::filesystem::path& folder, const Config& config,
                                            const EngineOptions& options);

}  // namespace moesaic
