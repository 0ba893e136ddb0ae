#pragma once

#include <span>
#include <string>

#include "tools/eval/evaluation.h"
#include "tools/inspect/preflight.h"

// The JSON that commands write. It is gathered here because the library is slow to compile.
namespace moesaic {

// For each token of a prompt: as many as a server allows by default.
inline constexpr int kRemoteAlternatives = 20;

std::string prompt_logprobs_request(const std::string& model, std::span<const TokenId> prompt);

// An estimated divergence gets a key of its own, so that no script takes it for the exact one.
std::string to_json(const Evaluation& evaluation, bool estimated_divergence);
std::string to_json(const Preflight& preflight);

}  // namespace moesaic
