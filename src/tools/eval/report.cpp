#include "tools/eval/report.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/json.h"

namespace moesaic {

std::string to_text(const Evaluation& evaluation, bool estimated_divergence) {
  std::string text;
  const auto row = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{}{:<22}{}", text.empty() ? "" : "\n", label, value);
  };
  row("Tokens scored", fmt::format("{} in {} window{}", evaluation.scored_tokens, evaluation.windows,
                                   evaluation.windows == 1 ? "" : "s"));
  row("Perplexity", fmt::format("{:.4f}", evaluation.perplexity));
  if (!evaluation.against) return text;
  const Comparison& other = *evaluation.against;
  row("Perplexity of other", fmt::format("{:.4f} (MODEL's differs by {:+.2f}%)", other.perplexity,
                                         100 * (evaluation.perplexity / other.perplexity - 1)));
  row("KL divergence",
      fmt::format("{:.6f} nats{}", other.kl_divergence,
                  estimated_divergence ? " (an estimate from the server's top 20: a lower bound)" : ""));
  row("Top-1 agreement", fmt::format("{:.2f}%", 100 * other.top1_agreement));
  row("Logprob difference", fmt::format("mean {:.6f}, largest {:.6f}", other.mean_logprob_difference,
                                        other.max_logprob_difference));
  return text;
}

std::string to_json(const Evaluation& evaluation, bool estimated_divergence) {
  Json json{{"windows", evaluation.windows},
            {"scored_tokens", evaluation.scored_tokens},
            {"perplexity", evaluation.perplexity}};
  if (const std::optional<Comparison>& other = evaluation.against) {
    json["against"] = {{"perplexity", other->perplexity},
                       {estimated_divergence ? "kl_divergence_top20" : "kl_divergence", other->kl_divergence},
                       {"top1_agreement", other->top1_agreement},
                       {"mean_logprob_difference", other->mean_logprob_difference},
                       {"max_logprob_difference", other->max_logprob_difference}};
  }
  return to_text(json, 2);
}

}  // namespace moesaic
