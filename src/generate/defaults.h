#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "sched/request.h"

namespace moesaic {

// A chat that may drop its oldest turns does so until its reply has this many tokens, or all that it may use.
constexpr int wanted_reply_room(int context) { return std::max(context / 4, 1); }

// The values of the parameters that a request leaves unset.
struct GenerationDefaults {
  static constexpr int kCompletionTokens = 16;  // the default `max_tokens` outside a chat

  // Returns the limit on a reply's tokens, if the context has `room` tokens left.
  int reply_tokens(std::optional<int> max_tokens, int room) const;

  std::vector<TokenId> eos_tokens;  // from generation_config.json, or else from config.json
  SamplingParams sampling;
  Penalties penalties;
  bool skip_special_tokens = true;
  std::optional<int> chat_tokens;     // the default `max_tokens` of a chat
  std::optional<int> max_new_tokens;  // the operator's limit on every reply
};

// Reads the checkpoint's generation_config.json, and applies --generation-config and
// --override-generation-config. `config` is the model's.
GenerationDefaults read_generation_defaults(const std::filesystem::path& folder, const Config& config,
                                            const EngineOptions& options);

}  // namespace moesaic
