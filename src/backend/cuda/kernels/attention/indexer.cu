#include "backend/cuda/kernels/attention/cache_codes.cuh"
#include "backend/cuda/kernels/attention/indexer.h"
#include "backend/cuda/kernels/attention/streaming_top_k.cuh"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/pipeline.cuh"
#include "core/arithmetic.h"

// A block makes one selection of one row. In each round, its warps score a candidate for each thread on the
// tensor cores, and the scores go straight into a streaming top-k, so none is ever stored in global memory.
//
// A step of few rows cuts each selection's candidates into splits. Each has a block, which leaves its best in
// the scratch, and the last to finish picks among those. A score's bits depend only on its query and key, and
// the ranking is a total order, so the cuts change nothing.
namespace moesaic::cuda {
namespace {

constexpr int kIndexerThreads = 128;
constexpr int kMaxIndexerSplits = 32;

// This class multiplies a selection's queries, which are in shared memory in 16 bits, by cached keys. The
// keys go from global memory straight to the registers of the tensor cores' 16-row operand. A lane loads 8
// neighbouring codes at once, which permutes the terms of every product in the same way.
template <typename Codes>
class KeyScorer {
  using Half = typename Codes::Half;

 public:
  __host__ __device__ static int shared_bytes(const IndexerArguments& a) {
    return padded_heads(a) * (query_stride(a) + int{sizeof(float)});
  }

  __device__ KeyScorer(const IndexerArguments& a, int row, int first_head, std::byte* shared)
      : a_(a),
        sequence_(*a.sequences.row<std::int32_t>(row)),
        queries_(shared),
        weights_(reinterpret_cast<float*>(shared + padded_heads(a) * query_stride(a))) {
    const int dim = a.keys.layout.dims[0];
    const int pairs = round_up(dim, int{kStepChannels}) / 2;
    for (int i = Block::rank(); i < padded_heads(a) * pairs; i += Block::size()) {
      const int head = i / pairs;
      const auto at = [&](int channel) {
        return head < a.heads && channel < dim
                   ? load_float(a.queries.format, a.queries.row(row), (first_head + head) * dim + channel)
                   : 0;
      };
      const int channel = channel_of_pair(i % pairs);
      reinterpret_cast<std::uint32_t*>(queries_ + head * query_stride(a))[i % pairs] =
          Half::pair(at(channel), at(channel + 1));
    }
    for (int head = Block::rank(); head < a.heads; head += Block::size())
      weights_[head] = a.head_weights.data != nullptr
                           ? load_float(a.head_weights.format, a.head_weights.row(row), head)
                           : 1;
    __syncthreads();
  }

  // Returns the score of candidate `first` + the thread's rank. Those from `end` on repeat the last.
  __device__ float score(int first, int end) const {
    const int unit_keys = a_.spec.per_head ? a_.spec.unit : 1;
    const int quad_first = first + Block::rank() / kQuad * kQuad;
    float best = -INFINITY;
    for (int key = 0; key < unit_keys; ++key) {
      Key keys[kQuad];
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const CacheSlot slot = a_.keys.slot(sequence_, std::min(quad_first + i, end - 1) * unit_keys + key);
        keys[i] = {a_.keys.codes(slot),
                   Codes::kScaled ? *reinterpret_cast<const float*>(a_.keys.scales(slot)) : 1};
      }
      float sums[kQuad] = {};
      for (int head = 0; head < a_.heads; head += kPassHeads) add_heads(keys, head, sums);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const float total = Warp::reduce<kQuad>(sums[i], Sum{});
        // fmaxf() passes over a NaN.
        if (i == lane_index() % kQuad) best = fmaxf(best, total);
      }
    }
    return best;
  }

 private:
  // The four lanes that share a row of the products also share four keys, in two matrices of 16 rows.
  static constexpr int kQuad = 4;
  static constexpr int kStepChannels = 32;
  static constexpr int kTileHeads = 8;
  static constexpr int kPassTiles = 4;
  static constexpr int kPassHeads = kPassTiles * kTileHeads;

  struct Key {
    const std::byte* codes;
    float scale;
  };

  __host__ __device__ static int padded_heads(const IndexerArguments& a) {
    return round_up(a.heads, int{kTileHeads});
  }
  // The two heads that eight lanes read together then lie in different banks.
  __host__ __device__ static int query_stride(const IndexerArguments& a) {
    return round_up(2 * a.keys.layout.dims[0], 128) + 64;
  }

  // Returns the first channel of the keys' pair of this number, as load_pairs() gives them.
  __device__ static int channel_of_pair(int pair) {
    return Codes::kScaled ? pair / 8 * 16 + pair / 4 % 2 * 4 + pair / 2 % 2 * 8 + pair % 2 * 2 : 2 * pair;
  }

  __device__ static uint4 load_pairs(const std::byte* codes) {
    if constexpr (Codes::kScaled) {
      const uint2 words = *reinterpret_cast<const uint2*>(codes);
      return {Codes::widen(words.x, 0), Codes::widen(words.y, 0), Codes::widen(words.x, 1),
              Codes::widen(words.y, 1)};
    } else {
      return *reinterpret_cast<const uint4*>(codes);
    }
  }

  // Adds this lane's heads, of those of one pass, to its quad's sums.
  __device__ void add_heads(const Key (&keys)[kQuad], int first_head, float (&sums)[kQuad]) const {
    float products[kPassTiles][2][4] = {};
    const int padded = a_.keys.layout.padded[0];
#pragma unroll 2
    for (int step = 0; step < padded; step += kStepChannels) {
      const int channel = step + lane_index() % kQuad * 8;
      uint4 k[kQuad] = {};
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (channel < padded) k[i] = load_pairs(keys[i].codes + Codes::kBytes * channel);
      }
#pragma unroll
      for (int tile = 0; tile < kPassTiles; ++tile) {
        const int head = first_head + tile * kTileHeads;
        if (head >= a_.heads) break;
        const uint4 q = *reinterpret_cast<const uint4*>(
            queries_ + (head + lane_index() / kQuad) * query_stride(a_) + 2 * channel);
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          const uint4 upper = k[2 * m];
          const uint4 lower = k[2 * m + 1];
          Half::mma(products[tile][m], {upper.x, lower.x, upper.y, lower.y}, {q.x, q.y});
          Half::mma(products[tile][m], {upper.z, lower.z, upper.w, lower.w}, {q.z, q.w});
        }
      }
    }

    const float floor = a_.spec.per_head ? -INFINITY : 0;
#pragma unroll
    for (int column = 0; column < 2 * kPassTiles; ++column) {
      const int head = first_head + column / 2 * kTileHeads + lane_index() % kQuad * 2 + column % 2;
      if (head >= a_.heads) continue;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const float product = products[column / 2][i / 2][i % 2 * 2 + column % 2] * keys[i].scale;
        // The comparison lets NaN through.
        sums[i] = fmaf(weights_[head], product < floor ? floor : product, sums[i]);
      }
    }
  }

  const IndexerArguments& a_;
  const int sequence_;
  std::byte* const queries_;
  float* const weights_;
};

// Each split but the last has `size` candidates. A smaller one would drop too few to be worth merging.
struct CandidateSplits {
  __device__ CandidateSplits(int all, int top_k)
      : candidates(all),
        size(round_up(std::max(ceil_div(all, static_cast<int>(gridDim.y)), 2 * top_k), int{kIndexerThreads})),
        count(ceil_div(all, size)) {}

  __device__ int begin(int split) const { return split * size; }
  __device__ int end(int split) const { return std::min(begin(split + 1), candidates); }

  int candidates, size, count;
};

// `results` has `top_k` places for each split, and only the last split may leave some empty.
__device__ const RankedCandidate* merge_splits(const CandidateSplits& splits, int top_k,
                                               const RankedCandidate* results, RankedCandidate* room) {
  const int last = splits.count - 1;
  const int count = last * top_k + std::min(splits.end(last) - splits.begin(last), top_k);
  StreamingTopK best(top_k, room);
  for (int first = 0; first < count; first += kIndexerThreads)
    best.add(first + Block::rank() < count ? results[first + Block::rank()] : RankedCandidate{});
  return best.finish();
}

// The blocks of one blockIdx.x share a selection.
template <typename Codes>
__global__ void __launch_bounds__(kIndexerThreads, 3) indexer(const __grid_constant__ IndexerArguments a) {
  const int selection = static_cast<int>(blockIdx.x);
  const int split = static_cast<int>(blockIdx.y);
  const int row = selection / a.row_selections;
  if (row >= a.rows.count()) return;
  const int top_k = a.spec.top_k;
  const int candidates = a.spec.candidates(*a.positions.row<std::int32_t>(row) + 1);
  std::int32_t* output = a.output.row<std::int32_t>(row) + selection % a.row_selections * top_k;
  if (candidates <= top_k) {
    for (int i = Block::rank(); i < top_k && split == 0; i += kIndexerThreads)
      output[i] = i < candidates ? i : -1;
    return;
  }
  const CandidateSplits splits(candidates, top_k);
  if (split >= splits.count) return;

  const KeyScorer<Codes> scorer(a, row, selection % a.row_selections, dynamic_shared_memory());
  auto* room =
      reinterpret_cast<RankedCandidate*>(dynamic_shared_memory() + KeyScorer<Codes>::shared_bytes(a));
  StreamingTopK top(top_k, room);
  const int end = splits.end(split);
  for (int first = splits.begin(split); first < end; first += kIndexerThreads) {
    const float score = scorer.score(first, end);
    const int number = first + Block::rank();
    top.add({number < end ? rank_key(score) : 0, number});
  }
  const RankedCandidate* best = top.finish();

  if (splits.count > 1) {
    RankedCandidate* results = reinterpret_cast<RankedCandidate*>(a.scratch) + selection * gridDim.y * top_k;
    for (int i = Block::rank(); i < std::min(end - splits.begin(split), top_k); i += kIndexerThreads)
      results[split * top_k + i] = best[i];
    if (!Block::is_last_of(splits.count, a.arrivals + selection)) return;
    best = merge_splits(splits, top_k, results, room);
  }
  for (int i = Block::rank(); i < top_k; i += kIndexerThreads) output[i] = best[i].number;
}

auto indexer_for(RowFormat cache) {
  if (cache == RowFormat::ScaledInt8) return indexer<Int8Codes>;
  if (cache == RowFormat::ScaledE4M3) return indexer<E4M3Codes>;
  return cache == RowFormat::Bf16 ? indexer<HalfCodes<Bf16>> : indexer<HalfCodes<F16>>;
}

}  // namespace

std::size_t indexer_scratch_bytes(int top_k) { return sizeof(RankedCandidate) * kIndexerBlocks * top_k; }

cudaError_t launch_indexer(const IndexerArguments& arguments, int rows, cudaStream_t stream) {
  const int selections = rows * arguments.row_selections;
  const int splits = std::clamp(kIndexerBlocks / selections, 1, kMaxIndexerSplits);
  const int shared_bytes = KeyScorer<HalfCodes<Bf16>>::shared_bytes(arguments) +
                           StreamingTopK::room_for(arguments.spec.top_k) * int{sizeof(RankedCandidate)};
  return launch_pipelined(indexer_for(arguments.keys.blocks.format), dim3(selections, splits),
                          kIndexerThreads, arguments, stream, shared_bytes);
}

}  // namespace moesaic::cuda
