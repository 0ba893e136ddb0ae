#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/options.h"
#include "program/sampling.h"

namespace moesaic {

// Windows are pieces of a text, each scored with no context but itself. There is at least one; each has two
// tokens or more, and none is longer than the first.
using Windows = std::vector<std::vector<TokenId>>;

// Says how another model differs. Logprobs are those of the text's own tokens, and all are in nats.
struct Comparison {
  double perplexity = 0;
  double kl_divergence = 0;  // the mean of KL(other || model)
  double top1_agreement = 0;
  double mean_logprob_difference = 0;  // both of these are absolute
  double max_logprob_difference = 0;
};

struct Evaluation {
  std::size_t windows = 0;
  std::int64_t scored_tokens = 0;
  double perplexity = 0;
  std::optional<Comparison> against;
};

// Holds what a server tells of its distribution for one token.
struct ReportedPrediction {
  double logprob = 0;
  std::vector<TokenLogprob> top;  // not empty, and in any order
};
// A reporter returns one prediction for each token of a window but the first.
using Reporter = std::function<std::vector<ReportedPrediction>(std::span<const TokenId> window)>;

Evaluation evaluate(const std::filesystem::path& folder, const EngineOptions& options,
                    const Windows& windows);
// The other model runs as stored: of the options it takes only those that set threads and lengths.
Evaluation evaluate_against_model(const std::filesystem::path& folder, const EngineOptions& options,
                                  const Windows& windows, const std::filesystem::path& other_folder);
// The tokens outside each report's top count as one, so the KL divergence is a lower bound.
Evaluation evaluate_against_reports(const std::filesystem::path& folder, const EngineOptions& options,
                                    const Windows& windows, const Reporter& reporter);

}  // namespace moesaic
