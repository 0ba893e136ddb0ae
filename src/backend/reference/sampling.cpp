#include "backend/reference/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "program/random_draw.h"

namespace moesaic::reference {
namespace {

TokenId draw(std::span<const float> logits, std::vector<int> kept, const SampleRequest& request) {
  const SamplingParams& params = request.params;
  const int best = kept.front();
  const auto weight = [&](int token) {
    return std::exp((double{logits[token]} - logits[best]) / params.temperature);
  };
  const auto total = [&] {
    return std::accumulate(kept.begin(), kept.end(), 0.0,
                           [&](double sum, int token) { return sum + weight(token); });
  };

  std::erase_if(kept, [&](int token) { return weight(token) < params.min_p; });
  if (params.top_k > 0 && params.top_k < std::ssize(kept)) {
    const float boundary = logits[kept[params.top_k - 1]];
    std::erase_if(kept, [&](int token) { return logits[token] < boundary; });
  }
  if (params.top_p < 1) {
    const double wanted = params.top_p * total();
    std::size_t count = 1;
    for (double sum = weight(best); sum < wanted && count < kept.size(); ++count) sum += weight(kept[count]);
    kept.resize(count);
  }

  std::ranges::sort(kept);
  double remaining = random_draw(request.seed, request.position) * total();
  for (const int token : kept) {
    remaining -= weight(token);
    if (remaining < 0) return token;
  }
  return best;
}

TokenId choose(std::span<const float> raw, const SampleRequest& request, const LogitEdit* edits,
               const std::uint32_t* mask) {
  std::vector<float> logits(raw.begin(), raw.end());
  for (const LogitEdit& edit : std::span(edits, request.edit_count)) {
    const float biased = logits[edit.token] + edit.bias;
    logits[edit.token] = (biased > 0 ? biased / edit.repetition : biased * edit.repetition) - edit.penalty;
  }
  for (std::size_t token = 0; token < logits.size() && request.masked != 0; ++token) {
    if ((mask[token / 32] >> token % 32 & 1) == 0) logits[token] = -INFINITY;
  }
  const std::vector<int> order = ranking(logits);
  return request.params.temperature == 0 ? order.front() : draw(logits, order, request);
}

}  // namespace

std::vector<int> ranking(std::span<const float> values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int i) { return std::isnan(values[i]) ? -INFINITY : values[i]; });
  return order;
}

SampledToken sample(std::span<const float> logits, const SampleRequest& request, const LogitEdit* edits,
                    const std::uint32_t* mask) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    return SampledToken::failure();
  const std::vector<int> order = ranking(logits);
  SampledToken result{.token = request.given_token};
  if (result.token < 0) result.token = choose(logits, request, edits, mask);
  if (request.top_logprobs < 0) return result;

  const double largest = logits[order.front()];
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const auto logprob = [&](int token) { return static_cast<float>(logits[token] - largest - std::log(sum)); };

  result.logprob = logprob(result.token);
  result.rank = static_cast<int>(std::ranges::find(order, result.token) - order.begin()) + 1;
  result.top_count = std::min(request.top_logprobs, static_cast<int>(order.size()));
  for (int i = 0; i < result.top_count; ++i) result.top[i] = {order[i], logprob(order[i])};
  return result;
}

}  // namespace moesaic::reference
