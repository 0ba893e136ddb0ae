#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "backend/cpu/step.h"
#include "backend/cpu/top_k.h"
#include "program/sampling.h"

namespace moesaic::cpu {
namespace {

// Samples one row. Nothing sorts the whole vocabulary: each filter only finds the worst token that it keeps.
class Sampler {
 public:
  static std::size_t scratch_bytes(std::size_t vocabulary) {
    return vocabulary * (sizeof(float) + sizeof(TokenId));
  }

  Sampler(const KernelSet& kernels, std::span<const float> logits, std::byte* scratch)
      : kernels_(kernels),
        logits_(logits),
        size_(static_cast<int>(logits.size())),
        largest_(kernels.maximum(logits.data(), size_)),
        weights_(reinterpret_cast<float*>(scratch)),
        tokens_(reinterpret_cast<TokenId*>(weights_ + size_)) {}

  SampledToken sample(const SampleRequest& request) {
    SampledToken result{.token = request.given_token};
    if (result.token < 0) {
      const bool greedy = request.params.temperature == 0 || !std::isfinite(largest_);
      result.token = greedy ? best() : draw(request);
    }
    if (request.top_logprobs >= 0) report_logprobs(request.top_logprobs, result);
    return result;
  }

 private:
  TokenId best() const {
    const auto found = std::ranges::find(logits_, largest_);
    return found != logits_.end() ? static_cast<TokenId>(found - logits_.begin()) : 0;
  }

  bool better(TokenId a, TokenId b) const {
    const float key_a = rank_key(logits_[a]);
    const float key_b = rank_key(logits_[b]);
    return key_a > key_b || (key_a == key_b && a < b);
  }

  double total(std::span<const TokenId> tokens) const {
    double sum = 0;
    for (const TokenId token : tokens) sum += weights_[token];
    return sum;
  }

  // The k-th largest logit, from a heap of the best k so far, which most tokens never enter.
  float kth_logit(int k) {
    const auto order = [this](TokenId a, TokenId b) { return better(a, b); };
    const std::span heap(tokens_, k);
    for (int token = 0; token < k; ++token) heap[token] = token;
    std::ranges::make_heap(heap, order);
    for (int token = k; token < size_; ++token) {
      if (!(logits_[token] > rank_key(logits_[heap.front()]))) continue;
      std::ranges::pop_heap(heap, order);
      heap.back() = token;
      std::ranges::push_heap(heap, order);
    }
    return rank_key(logits_[heap.front()]);
  }

  // The token at which the weights, summed from the best down, reach `wanted`. It halves the candidates, and
  // leaves them out of order.
  TokenId crossing_token(std::span<TokenId> candidates, double wanted) const {
    while (candidates.size() > 1) {
      const std::size_t half = candidates.size() / 2;
      std::ranges::nth_element(candidates, candidates.begin() + static_cast<std::ptrdiff_t>(half),
                               [this](TokenId a, TokenId b) { return better(a, b); });
      const double upper = total(candidates.first(half));
      candidates = upper >= wanted ? candidates.first(half) : candidates.subspan(half);
      if (upper < wanted) wanted -= upper;
    }
    return candidates.front();
  }

  // In order of id.
  template <typename Keep>
  std::span<TokenId> collect(Keep keep) {
    std::size_t count = 0;
    for (TokenId token = 0; token < size_; ++token) {
      if (keep(token)) tokens_[count++] = token;
    }
    return {tokens_, count};
  }

  TokenId draw(const SampleRequest& request) {
    const SamplingParams& params = request.params;
    kernels_.exponentials(logits_.data(), largest_, 1 / params.temperature, size_, weights_);
    const float least_logit = params.top_k > 0 && params.top_k < size_ ? kth_logit(params.top_k) : -INFINITY;
    const auto allowed = [&](TokenId token) {
      return logits_[token] >= least_logit && weights_[token] >= params.min_p;
    };
    std::span<TokenId> kept = collect(allowed);

    if (params.top_p < 1 && kept.size() > 1) {
      const double sum = total(kept);
      // Together, the tokens under this weight cannot make up the share that is cut off.
      const double negligible = (1 - double{params.top_p}) * sum / static_cast<double>(kept.size());
      const auto rest =
          std::ranges::remove_if(kept, [&](TokenId token) { return weights_[token] < negligible; });
      const TokenId last = crossing_token({kept.begin(), rest.begin()}, params.top_p * sum);
      kept = collect([&](TokenId token) { return logits_[token] >= logits_[last] && !better(last, token); });
    }

    double remaining = random_draw(request.seed, request.position) * total(kept);
    for (const TokenId token : kept) {
      remaining -= weights_[token];
      if (remaining < 0) return token;
    }
    return best();
  }

  void report_logprobs(int alternatives, SampledToken& result) {
    const float log_sum = std::log(kernels_.exponentials(logits_.data(), largest_, 1, size_, weights_));
    const auto logprob = [&](TokenId token) { return logits_[token] - largest_ - log_sum; };
    result.logprob = logprob(result.token);
    result.rank = 1;
    for (TokenId token = 0; token < size_; ++token) result.rank += better(token, result.token) ? 1 : 0;

    result.top_count = std::min(alternatives, size_);
    const std::span top(tokens_, result.top_count);
    find_largest(logits_, top);
    for (std::size_t i = 0; i < top.size(); ++i) result.top[i] = {top[i], logprob(top[i])};
  }

  const KernelSet& kernels_;
  const std::span<const float> logits_;
  const int size_;
  const float largest_;
  float* const weights_;  // unnormalized probabilities
  TokenId* const tokens_;
};

}  // namespace

RowKernel bind_row(Binder& binder, const op::Sample& op) {
  const std::size_t vocabulary = binder.plan[op.logits].width;
  binder.need_thread_scratch(Sampler::scratch_bytes(vocabulary));
  return [=, &kernels = binder.kernels, logits = binder.view(op.logits), requests = binder.view(op.requests),
          output = binder.view(op.output)](int row, const Worker& worker) {
    Sampler sampler(kernels, {logits.row<float>(row), vocabulary}, worker.scratch);
    *output.row<SampledToken>(row) = sampler.sample(*requests.row<SampleRequest>(row));
  };
}

}  // namespace moesaic::cpu
