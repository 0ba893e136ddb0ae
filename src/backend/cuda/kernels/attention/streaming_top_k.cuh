#pragma once

#include "backend/cuda/kernels/thread_groups.cuh"

namespace moesaic::cuda {

struct alignas(8) RankedCandidate {
  std::uint32_t key;  // the rank_key() of its score
  std::int32_t number;
};

// A block keeps the best k of candidates that arrive in order of number, in that order. Whenever its room in
// shared memory runs out, a radix select finds the k-th best key, and the candidates below it are dropped.
// Later ones are kept only if they beat that key, since they lose a tie. All threads of the block make each
// call.
class StreamingTopK {
 public:
  static constexpr int kSpareRoom = 1024;  // at least a block's threads
  __host__ __device__ static constexpr int room_for(int k) { return k + kSpareRoom; }

  __device__ StreamingTopK(int k, RankedCandidate* room) : k_(k), kept_(room) {}

  // Each thread brings one candidate, in order of rank. A key of 0 stands for none.
  __device__ void add(RankedCandidate candidate) {
    if (size_ + Block::size() > room_for(k_)) drop_worst();
    append(candidate, candidate.key > threshold_);
  }

  // Returns the best candidates. There are k, or all if fewer have arrived.
  __device__ const RankedCandidate* finish() {
    if (size_ > k_) drop_worst();
    __syncthreads();
    return kept_;
  }

 private:
  static constexpr int kDigitBits = 8;
  static constexpr int kBins = 1 << kDigitBits;
  static constexpr int kLaneBins = kBins / kWarpSize;

  __device__ void append(RankedCandidate candidate, bool wanted) {
    const Votes votes = Block::count_votes(wanted);
    if (wanted) kept_[size_ + votes.before] = candidate;
    size_ += votes.total;
  }

  // Returns the digit of the `place`-th best of the counted keys, and makes `place` count only among those
  // with that digit. Each warp does this by itself, with the highest digits in its first lane.
  __device__ static unsigned find_digit(const int* counts, int& place) {
    int digit = kBins - 1 - lane_index() * kLaneBins;
    int own = 0;
#pragma unroll
    for (int i = 0; i < kLaneBins; ++i) own += counts[digit - i];
    int left = place - (Warp::running_sum(own) - own);
    const int lane = __ffs(static_cast<int>(__ballot_sync(kAllLanes, left <= own))) - 1;
    while (lane_index() == lane && left > counts[digit]) left -= counts[digit--];
    place = __shfl_sync(kAllLanes, left, lane);
    return __shfl_sync(kAllLanes, digit, lane);
  }

  // Sets the threshold to the k-th best key, and returns how many of the best k have that key.
  __device__ int find_threshold() {
    __shared__ int counts[kBins];
    std::uint32_t known_bits = 0;
    int place = k_;
    threshold_ = 0;
    for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
      for (int bin = Block::rank(); bin < kBins; bin += Block::size()) counts[bin] = 0;
      __syncthreads();
      for (int i = Block::rank(); i < size_; i += Block::size()) {
        const std::uint32_t key = kept_[i].key;
        if ((key & known_bits) == threshold_) atomicAdd(&counts[(key >> shift) % kBins], 1);
      }
      __syncthreads();
      threshold_ |= find_digit(counts, place) << shift;
      known_bits |= (kBins - 1U) << shift;
      __syncthreads();
    }
    return place;
  }

  // A candidate only moves towards the front, and a barrier lies between a round's reads and its writes.
  __device__ void drop_worst() {
    int ties_left = find_threshold();
    const int arrived = size_;
    size_ = 0;
    for (int first = 0; first < arrived; first += Block::size()) {
      const int own = first + Block::rank();
      const RankedCandidate candidate = own < arrived ? kept_[own] : RankedCandidate{};
      const Votes ties = Block::count_votes(candidate.key == threshold_);
      append(candidate,
             candidate.key > threshold_ || (candidate.key == threshold_ && ties.before < ties_left));
      ties_left -= ties.total;
    }
  }

  const int k_;
  RankedCandidate* const kept_;
  int size_ = 0;
  std::uint32_t threshold_ = 0;
};

}  // namespace moesaic::cuda
