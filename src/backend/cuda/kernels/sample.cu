#include <bit>

#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/sample.h"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"
#include "program/random_draw.h"
#include "program/sampling.h"

// A block samples a row. Nothing is sorted: each filter finds the worst token that it keeps by radix
// selection. Probabilities are summed as integers, so the order of the atomic additions cannot show.
namespace moesaic::cuda {
namespace {

using Key = unsigned long long;   // orders tokens by logit, and then the lower id first
using Mass = unsigned long long;  // the best token has 2^31

constexpr int kMaxSampleThreads = 1024;
constexpr Key kIdMask = (Key{1} << kTokenIdBits) - 1;
constexpr int kKeyBits = 32 + kTokenIdBits;
constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
static_assert(kKeyBits % kDigitBits == 0);

__device__ Key key_of(float logit, int token) {
  return Key{rank_key(logit)} << kTokenIdBits | (kIdMask - token);
}
__device__ int token_of(Key key) { return static_cast<int>(kIdMask - (key & kIdMask)); }

class Logits {
 public:
  __device__ Logits(const float* values, int size) : values_(values), size_(size) {}

  __device__ float operator[](int token) const { return values_[token]; }
  __device__ int size() const { return size_; }

  // Calls `visit(logit, key)` for this thread's share of the tokens.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 4
    for (int first = 4 * Block::rank(); first < size_; first += 4 * Block::size()) {
      const float4 quad = *reinterpret_cast<const float4*>(values_ + first);
      const float logits[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < size_) visit(logits[i], key_of(logits[i], first + i));
      }
    }
  }

  template <typename Measure>
  __device__ auto sum(Measure measure) const {
    decltype(measure(0.0F, Key{})) total = 0;
    for_each([&](float logit, Key key) { total += measure(logit, key); });
    return Block::reduce(total, Sum{});
  }

  __device__ Key best_below(Key bound = ~Key{0}) const {
    Key best = 0;
    for_each([&](float, Key key) { best = key < bound && key > best ? key : best; });
    return Block::reduce(best, Largest{});
  }

  // Returns the key at which the measures, summed from the best down, reach `wanted`: 1 to their total. Its
  // last `ignored_bits` are zero.
  template <typename Measure>
  __device__ Key crossing(Measure measure, Mass wanted, int ignored_bits) const {
    // Only 32-bit atomics are quick in shared memory.
    __shared__ std::uint32_t low[kBins], high[kBins];
    Key prefix = 0;
    int shift = kKeyBits;
    while (shift > ignored_bits) {
      shift -= kDigitBits;
      for (int bin = Block::rank(); bin < kBins; bin += Block::size()) low[bin] = high[bin] = 0;
      __syncthreads();
      for_each([&](float logit, Key key) {
        if (key >> shift >> kDigitBits != prefix) return;
        const auto amount = static_cast<std::uint32_t>(measure(logit, key));
        const int bin = static_cast<int>(key >> shift) & (kBins - 1);
        if (amount != 0 && atomicAdd(&low[bin], amount) + amount < amount) atomicAdd(&high[bin], 1U);
      });
      __syncthreads();
      const int from_top = find_crossing(
          kBins, wanted, [&](int i) { return Mass{high[kBins - 1 - i]} << 32 | low[kBins - 1 - i]; });
      prefix = prefix << kDigitBits | (kBins - 1 - from_top);
    }
    return prefix << shift >> ignored_bits << ignored_bits;
  }

  // Returns the first index at which the running sum of `mass(i)` reaches `wanted`, and subtracts the sum
  // before it from `wanted`. Each round narrows the range to one warp's share of it.
  template <typename MassAt>
  __device__ static int find_crossing(int count, Mass& wanted, MassAt mass) {
    __shared__ Mass of_warps[kWarpSize];
    int first = 0;
    while (count > 1) {
      const int per_warp = ceil_div(count, warp_count());
      Mass own = 0;
#pragma unroll 8
      for (int i = warp_index() * per_warp + lane_index(); i < std::min((warp_index() + 1) * per_warp, count);
           i += kWarpSize)
        own += mass(first + i);
      own = Warp::reduce(own, Sum{});
      if (lane_index() == 0) of_warps[warp_index()] = own;
      __syncthreads();
      int warp = 0;
      for (; (warp + 1) * per_warp < count && of_warps[warp] < wanted; ++warp) wanted -= of_warps[warp];
      __syncthreads();
      first += warp * per_warp;
      count = std::min(per_warp, count - warp * per_warp);
    }
    return first;
  }

 private:
  const float* values_;
  int size_;
};

__device__ void edit_logits(const SampleArguments& a, int row, const SampleRequest& request, float* edited) {
  const float* raw = a.logits.row<float>(row);
  for (int token = Block::rank(); token < a.logits.width; token += Block::size()) edited[token] = raw[token];
  __syncthreads();
  for (int i = Block::rank(); i < request.edit_count; i += Block::size()) {
    const LogitEdit edit = a.edits.row<LogitEdit>(row)[i];
    const float biased = raw[edit.token] + edit.bias;
    edited[edit.token] = (biased > 0 ? biased / edit.repetition : biased * edit.repetition) - edit.penalty;
  }
  __syncthreads();
  for (int word = Block::rank(); word < a.masks.width && request.masked != 0; word += Block::size()) {
    const std::uint32_t allowed = a.masks.row<std::uint32_t>(row)[word];
    for (int bit = 0; bit < std::min(32, a.logits.width - 32 * word); ++bit) {
      if ((allowed >> bit & 1) == 0) edited[32 * word + bit] = -INFINITY;
    }
  }
  __syncthreads();
}

__device__ int choose(const Logits& logits, const SampleRequest& request) {
  const SamplingParams& params = request.params;
  const int best = token_of(logits.best_below());
  const float largest = logits[best];
  if (params.temperature == 0 || !(fabsf(largest) < INFINITY)) return best;

  Key min_key = 0;
  const auto mass = [&](float logit, Key key) -> Mass {
    if (key < min_key) return 0;
    const float weight = expf((logit - largest) / params.temperature);
    return weight >= params.min_p ? static_cast<std::uint32_t>(rintf(weight * 0x1p31F)) : 0;
  };
  if (params.top_k > 0 && params.top_k < logits.size())
    min_key = logits.crossing([](float, Key) { return 1; }, params.top_k, kTokenIdBits);
  if (params.top_p < 1) {
    const double wanted = ceil(params.top_p * static_cast<double>(logits.sum(mass)));
    min_key = logits.crossing(mass, static_cast<Mass>(wanted), 0);
  }
  Mass wanted = 1 + static_cast<Mass>(random_draw(request.seed, request.position) *
                                      static_cast<double>(logits.sum(mass)));
  return Logits::find_crossing(logits.size(), wanted,
                               [&](int token) { return mass(logits[token], key_of(logits[token], token)); });
}

__device__ void report_logprobs(const Logits& logits, int token, int alternatives, SampledToken& result) {
  Key key = logits.best_below();
  const float largest = logits[token_of(key)];
  const float log_sum = logf(logits.sum([&](float logit, Key) { return expf(logit - largest); }));
  const auto logprob = [&](int of) { return logits[of] - largest - log_sum; };
  const Key own = key_of(logits[token], token);
  const int better = logits.sum([&](float, Key other) { return other > own ? 1 : 0; });
  const int count = std::min(alternatives, logits.size());
  if (Block::rank() == 0) {
    result.logprob = logprob(token);
    result.rank = better + 1;
    result.top_count = count;
  }
  for (int i = 0; i < count; ++i) {
    if (i > 0) key = logits.best_below(key);
    if (Block::rank() == 0) result.top[i] = {token_of(key), logprob(token_of(key))};
  }
}

__global__ void __launch_bounds__(kMaxSampleThreads) sample(const __grid_constant__ SampleArguments a) {
  const int row = static_cast<int>(blockIdx.x);
  if (row >= a.rows.count()) return;
  const SampleRequest request = *a.requests.row<SampleRequest>(row);
  const Logits raw(a.logits.row<float>(row), a.logits.width);
  SampledToken& result = *a.output.row<SampledToken>(row);
  if (raw.sum([](float logit, Key) { return fabsf(logit) < INFINITY ? 0 : 1; }) > 0) {
    if (Block::rank() == 0) result = SampledToken::failure();
    return;
  }

  int token = request.given_token;
  if (token < 0) {
    const bool edited = request.edit_count > 0 || request.masked != 0;
    if (edited) edit_logits(a, row, request, a.edited.row<float>(row));
    token = choose(edited ? Logits(a.edited.row<float>(row), raw.size()) : raw, request);
  }
  if (Block::rank() == 0) result = {token};
  if (request.top_logprobs >= 0) report_logprobs(raw, token, request.top_logprobs, result);
}

}  // namespace

cudaError_t launch_sample(const SampleArguments& arguments, int rows, cudaStream_t stream) {
  const int threads =
      std::clamp(round_up(arguments.logits.width / 16, kWarpSize), 2 * kWarpSize, kMaxSampleThreads);
  return launch(sample, dim3(rows), threads, arguments, stream);
}

}  // namespace moesaic::cuda
