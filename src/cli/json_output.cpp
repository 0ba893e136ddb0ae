#include "cli/json_output.h"

#include <nlohmann/json.hpp>

#include "core/json.h"

namespace moesaic {
namespace {

// Paths, and messages that quote a file, need not be UTF-8.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string prompt_logprobs_request(const std::string& model, std::span<const TokenId> prompt) {
  // vLLM refuses a max_tokens of 0 without `echo`.
  return dump({{"model", model},
               {"prompt", std::vector(prompt.begin(), prompt.end())},
               {"max_tokens", 1},
               {"temperature", 0},
               {"prompt_logprobs", kMaxTopLogprobs}},
              -1);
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
  return dump(json, 2);
}

}  // namespace moesaic
