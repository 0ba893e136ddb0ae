#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/top_k.h"
#include "program/random_draw.h"
#include "program/sampling.h"
#include "quant/finite.h"

namespace moesaic::cpu {
namespace {

// Weights, which are at most 1, fall into buckets by their leading bits: 32 to an octave.
constexpr int kBucketShift = 18;
constexpr int kBuckets = (std::bit_cast<std::int32_t>(1.0F) >> kBucketShift) + 1;
constexpr int kChunk = 256;  // tokens that a search can skip at once

int bucket_of(float weight) { return std::bit_cast<std::int32_t>(weight) >> kBucketShift; }
float floor_of(int bucket) { return std::bit_cast<float>(bucket << kBucketShift); }

// A workspace is a thread's memory for sampling one row.
struct Workspace {
  static std::size_t bytes(int vocabulary) {
    return (kBuckets + ceil_div(vocabulary, kChunk)) * sizeof(double) +
           padded(vocabulary) * (2 * sizeof(float) + sizeof(TokenId));
  }
  static std::size_t padded(int vocabulary) { return round_up<std::size_t>(vocabulary, 16); }

  Workspace(std::byte* scratch, int vocabulary)
      : edited(reinterpret_cast<float*>(scratch)),
        weights(edited + padded(vocabulary)),
        tokens(reinterpret_cast<TokenId*>(weights + padded(vocabulary))),
        buckets(reinterpret_cast<double*>(tokens + padded(vocabulary)), kBuckets),
        chunk_sums(buckets.data() + kBuckets, ceil_div(vocabulary, kChunk)) {}

  float* edited;   // the logits after penalties, biases and masks
  float* weights;  // unnormalized probabilities; 0 once a token is dropped
  TokenId* tokens;
  std::span<double> buckets, chunk_sums;  // sums of weights
};

// A distribution is one row of logits. Nothing sorts the vocabulary: each filter only finds the worst token
// that it keeps.
class Distribution {
 public:
  Distribution(const KernelSet& kernels, const float* logits, int size, const Workspace& space)
      : kernels_(kernels),
        logits_(logits, size),
        size_(size),
        largest_(kernels.maximum(logits, size)),
        space_(space) {}

  TokenId choose(const SampleRequest& request) const {
    const SamplingParams& params = request.params;
    if (params.temperature == 0 || !std::isfinite(largest_)) return best();
    kernels_.exponentials(logits_.data(), largest_, 1 / params.temperature, size_, space_.weights);
    if (params.top_k > 0 && params.top_k < size_)
      kernels_.keep_at_least(logits_.data(), kth_logit(params.top_k), size_, space_.weights);
    double total = keep_weights_from(params.min_p);
    if (params.top_p < 1 && total > 0) total = keep_nucleus(params.top_p, total);
    return token_at(random_draw(request.seed, request.position) * total);
  }

  void report_logprobs(int alternatives, SampledToken& result) const {
    const float log_sum = std::log(kernels_.exponentials(logits_.data(), largest_, 1, size_, space_.weights));
    const auto logprob = [&](TokenId token) { return logits_[token] - largest_ - log_sum; };
    result.logprob = logprob(result.token);
    result.rank = 1;
    for (TokenId token = 0; token < size_; ++token) result.rank += better(token, result.token) ? 1 : 0;

    result.top_count = std::min(alternatives, size_);
    const std::span top(space_.tokens, result.top_count);
    find_largest(logits_, top);
    for (std::size_t i = 0; i < top.size(); ++i) result.top[i] = {top[i], logprob(top[i])};
  }

 private:
  TokenId best() const {
    if (largest_ == -INFINITY) return 0;  // every token ties, with NaN too
    int first = 0;
    while (first + kChunk < size_ && kernels_.maximum(&logits_[first], kChunk) != largest_) first += kChunk;
    return static_cast<TokenId>(std::find(logits_.begin() + first, logits_.end(), largest_) -
                                logits_.begin());
  }

  bool better(TokenId a, TokenId b) const {
    const float key_a = rank_key(logits_[a]);
    const float key_b = rank_key(logits_[b]);
    return key_a > key_b || (key_a == key_b && a < b);
  }

  // Returns the k-th largest logit, from a heap of the best k so far, which most tokens never enter.
  float kth_logit(int k) const {
    const auto order = [this](TokenId a, TokenId b) { return better(a, b); };
    const std::span heap(space_.tokens, k);
    std::iota(heap.begin(), heap.end(), 0);
    std::ranges::make_heap(heap, order);
    float worst = rank_key(logits_[heap.front()]);
    for (int first = k; first < size_; first += kChunk) {
      const int end = std::min(size_, first + kChunk);
      if (kernels_.maximum(&logits_[first], end - first) <= worst) continue;
      for (TokenId token = first; token < end; ++token) {
        if (!(logits_[token] > worst)) continue;
        std::ranges::pop_heap(heap, order);
        heap.back() = token;
        std::ranges::push_heap(heap, order);
        worst = rank_key(logits_[heap.front()]);
      }
    }
    return worst;
  }

  // Drops the lighter tokens, and those whose weight is NaN. Sums each chunk, and returns the total.
  double keep_weights_from(float min_weight) const {
    double total = 0;
    for (int first = 0; first < size_; first += kChunk) {
      float* weights = space_.weights + first;
      total += space_.chunk_sums[first / kChunk] =
          kernels_.keep_at_least(weights, min_weight, std::min(kChunk, size_ - first), weights);
    }
    return total;
  }

  // Visits every token of weight `min_weight` or more, and the other tokens of their chunks.
  template <typename Visit>
  void visit_chunks_from(double min_weight, Visit visit) const {
    const float* const weights = space_.weights;
    for (int first = 0; first < size_; first += kChunk) {
      if (space_.chunk_sums[first / kChunk] < min_weight) continue;
      const int end = std::min(size_, first + kChunk);
#pragma GCC unroll 4
      for (TokenId token = first; token < end; ++token) visit(token, weights[token]);
    }
  }

  // Keeps the best tokens until their weights reach `top_p` of the total, and returns their sum. Only the
  // tokens of the bucket in which that happens need ranking.
  double keep_nucleus(double top_p, double total) const {
    // Together, the tokens under this weight cannot make up what is cut off.
    const double negligible = (1 - top_p) * total / size_;
    const std::span<double> buckets = space_.buckets;
    std::ranges::fill(buckets, 0);
    visit_chunks_from(floor_of(bucket_of(static_cast<float>(negligible))), [&](TokenId, float weight) {
      if (const int index = bucket_of(weight); index > 0) buckets[index] += weight;
    });
    double wanted = top_p * total;
    int bucket = kBuckets - 1;
    for (; bucket > 0 && buckets[bucket] < wanted; --bucket) wanted -= buckets[bucket];
    if (bucket == 0) return total;

    TokenId* end = space_.tokens;
    visit_chunks_from(floor_of(bucket), [&](TokenId token, float weight) {
      if (bucket_of(weight) == bucket) [[unlikely]]
        *end++ = token;
    });
    drop_beyond({space_.tokens, end}, wanted);
    return keep_weights_from(floor_of(bucket));
  }

  // Drops the candidates after the one at which their weights, summed from the best down, reach `wanted`.
  void drop_beyond(std::span<TokenId> candidates, double wanted) const {
    while (candidates.size() > 1) {
      const std::span<TokenId> upper = candidates.first(candidates.size() / 2);
      const std::span<TokenId> lower = candidates.subspan(upper.size());
      std::ranges::nth_element(candidates, lower.begin(),
                               [this](TokenId a, TokenId b) { return better(a, b); });
      double sum = 0;
      for (const TokenId token : upper) sum += space_.weights[token];
      if (sum >= wanted) {
        for (const TokenId token : lower) space_.weights[token] = 0;
        candidates = upper;
      } else {
        wanted -= sum;
        candidates = lower;
      }
    }
  }

  // Returns the token at which the weights, summed in order of id, exceed `point`.
  TokenId token_at(double point) const {
    int first = 0;
    for (; first + kChunk < size_ && space_.chunk_sums[first / kChunk] <= point; first += kChunk)
      point -= space_.chunk_sums[first / kChunk];
    // A chunk's sum was rounded, so its tokens may fall just short.
    TokenId last_kept = -1;
    for (TokenId token = first; token < std::min(size_, first + kChunk) && point >= 0; ++token) {
      if (space_.weights[token] > 0) last_kept = token;
      point -= space_.weights[token];
    }
    return last_kept >= 0 ? last_kept : best();
  }

  const KernelSet& kernels_;
  const std::span<const float> logits_;
  const int size_;
  const float largest_;
  const Workspace& space_;
};

void apply_edits(std::span<const LogitEdit> edits, float* logits) {
  for (const LogitEdit& edit : edits) {
    const float biased = logits[edit.token] + edit.bias;
    logits[edit.token] = (biased > 0 ? biased / edit.repetition : biased * edit.repetition) - edit.penalty;
  }
}

void apply_mask(const std::uint32_t* mask, int vocabulary, float* logits) {
  for (int first = 0; first < vocabulary; first += 32) {
    for (std::uint32_t banned = ~mask[first / 32]; banned != 0; banned &= banned - 1) {
      if (const int token = first + std::countr_zero(banned); token < vocabulary) logits[token] = -INFINITY;
    }
  }
}

}  // namespace

RowKernel bind_row(Binder& binder, const op::Sample& op) {
  const int vocabulary = binder.plan[op.logits].width;
  binder.need_thread_scratch(Workspace::bytes(vocabulary));
  return [vocabulary, &kernels = binder.kernels, logits = binder.view(op.logits),
          requests = binder.view(op.requests), edits = binder.view(op.edits), masks = binder.view(op.masks),
          output = binder.view(op.output)](int row, const Worker& worker) {
    const SampleRequest& request = *requests.row<SampleRequest>(row);
    const Workspace space(worker.scratch, vocabulary);
    const float* raw = logits.row<float>(row);
    if (!all_finite(Encoding::F32, std::as_bytes(std::span(raw, vocabulary)))) {
      *output.row<SampledToken>(row) = SampledToken::failure();
      return;
    }
    SampledToken result{.token = request.given_token};
    if (result.token < 0) {
      const bool edited = request.edit_count > 0 || request.masked != 0;
      if (edited) std::copy_n(raw, vocabulary, space.edited);
      apply_edits({edits.row<LogitEdit>(row), static_cast<std::size_t>(request.edit_count)}, space.edited);
      if (request.masked != 0) apply_mask(masks.row<std::uint32_t>(row), vocabulary, space.edited);
      result.token = Distribution(kernels, edited ? space.edited : raw, vocabulary, space).choose(request);
    }
    if (request.top_logprobs >= 0)
      Distribution(kernels, raw, vocabulary, space).report_logprobs(request.top_logprobs, result);
    *output.row<SampledToken>(row) = result;
  };
}

}  // namespace moesaic::cpu
