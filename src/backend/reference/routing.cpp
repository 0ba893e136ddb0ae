#include "backend/reference/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/sampling.h"

namespace moesaic::reference {
namespace {

std::vector<double> scores_of(const op::RoutingRule& rule, std::span<const float> logits) {
  std::vector<double> scores(logits.size());
  if (rule.scoring == op::RoutingRule::Scoring::Sigmoid) {
    std::ranges::transform(logits, scores.begin(), [](double logit) { return 1 / (1 + std::exp(-logit)); });
    return scores;
  }
  if (rule.scoring == op::RoutingRule::Scoring::SqrtSoftplus) {
    std::ranges::transform(logits, scores.begin(), [](double logit) { return std::sqrt(softplus(logit)); });
    return scores;
  }
  const double largest = logits[ranking(logits).front()];
  std::ranges::transform(logits, scores.begin(),
                         [&](double logit) { return std::isnan(logit) ? 0 : std::exp(logit - largest); });
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
  return scores;
}

// Returns the experts that may be chosen, best first.
std::vector<int> rank_with_bias(const op::RoutingRule& rule, const std::vector<double>& scores) {
  std::vector<float> keys(scores.size());
  for (std::size_t e = 0; e < keys.size(); ++e) keys[e] = static_cast<float>(scores[e]) + rule.bias[e];
  std::vector<int> order = ranking(keys);
  if (rule.groups == 1) return order;

  const std::size_t size = keys.size() / rule.groups;
  std::vector<float> group_keys;
  for (std::size_t first = 0; first < keys.size(); first += size) {
    const std::vector<int> best = ranking({&keys[first], size});
    group_keys.push_back(keys[first + best[0]] + keys[first + best[1]]);
  }
  std::vector<int> kept = ranking(group_keys);
  kept.resize(rule.groups_kept);
  std::erase_if(order, [&](int expert) { return std::ranges::count(kept, expert / size) == 0; });
  return order;
}

}  // namespace

void route(const op::RoutingRule& rule, std::span<const float> logits, std::span<const float> choices,
           std::int32_t* experts, std::span<float> weights) {
  const std::vector<double> scores = scores_of(rule, logits);
  std::vector<int> order(choices.begin(), choices.end());
  if (order.empty()) order = rule.bias.empty() ? ranking(logits) : rank_with_bias(rule, scores);
  double total = 1e-20;
  for (std::size_t choice = 0; choice < weights.size(); ++choice) total += scores[order[choice]];
  for (std::size_t choice = 0; choice < weights.size(); ++choice) {
    experts[choice] = order[choice];
    weights[choice] = static_cast<float>(scores[order[choice]] / (rule.renormalize ? total : 1) * rule.scale);
  }
}

}  // namespace moesaic::reference
