#pragma once

#include <cstddef>
#include <cstdint>

#include "core/float_type.h"
#include "quant/activations.h"
#include "quant/weight_format.h"

// The boundary between portable code, which decides what to compute on which thread, and the kernels, which
// are compiled once for each instruction set. Only plain data crosses it.
namespace moesaic::cpu {

// Weights are packed in strips two vectors wide. Each 32-bit lane holds consecutive inputs of one output, and
// a strip is the sequence of such vector pairs along the inputs. Of eight 4-bit inputs, the first four are in
// the low halves of the lane's bytes and the others in the high halves.
// In a gated strip the first vector holds gate outputs, and the second the matching up outputs.
inline constexpr int kStripVectors = 2;
inline constexpr int kWordBytes = 4;

// Some rows of activations times some strips. Each output is summed in order of input, group by group, so its
// bits do not depend on how the work was cut up.
struct MatmulBlock {
  WeightFormat format;
  int depth;  // inputs
  const std::byte* const* rows;
  bool int8_rows;  // or else f32
  int row_count;
  const std::byte* strips;
  int strip_count;
  const std::byte* scales;  // [strip][group][lane of the strip]
  const std::byte* zeros;   // likewise
  const float* bias;        // [strip][lane]; may be null
  bool gated;               // write silu(first vector) * second vector
  std::byte* output;
  std::size_t output_stride;
  FloatType output_type;
  int columns;         // outputs past this are padding, and are not written
  std::byte* scratch;  // room for a strip as f32, its inputs rounded up to a multiple of 8; may be null
};

// Keys are taken in blocks that start at multiples of this position. Each block is summed from scratch, and
// the blocks are folded from left to right.
inline constexpr int kKeyBlock = 128;

// What a query has gathered from some keys. It is followed by their weighted sum of values. That and `sum`
// are relative to `maximum`, the largest score.
struct alignas(64) Summary {
  float maximum;
  float sum;
};

// With room for a whole number of vector pairs of values.
constexpr std::size_t summary_bytes(std::size_t value_dim) {
  return sizeof(Summary) + (value_dim + 31) / 32 * 32 * sizeof(float);
}

// One block of a sequence's keys, and the queries that take it from the cache together.
struct KeyBlock {
  int start;              // the position of its first key
  const int* key_counts;  // of each query, never decreasing; a query with no key here is left alone
  int query_count;
  const std::int32_t* pages;
  const std::byte* cache;  // the keys' place in page 0
  std::size_t page_stride;
  FloatType cache_type;
  float scale;
  std::byte* summaries;  // one for each query, `summary_stride` apart
  std::size_t summary_stride;
  bool fresh;  // the block replaces the summaries, and is not folded into them
  std::byte* scratch;
};

// Query heads that share a KV head. In a page, that head has its keys as [padded_dim][kPageTokens] and then
// its values as [kPageTokens][padded_dim].
struct AttentionBlock {
  KeyBlock keys;
  const float* queries;  // [query][head_dim]
  int head_dim;
  int padded_dim;
};

inline constexpr int kMaxTileRows = 12;

constexpr std::size_t attention_scratch_bytes(std::size_t head_dim) {
  // A tile's scores and summaries, and a block's keys and values as f32.
  return sizeof(float) * kMaxTileRows * kKeyBlock + (kMaxTileRows + 2 * kKeyBlock) * summary_bytes(head_dim);
}

// Some heads of some tokens. A page is [kPageTokens][padded_dim], each latent vector followed at once by its
// rotary key. The queries are packed like f32 weights, and each token's heads start a new strip.
struct LatentBlock {
  KeyBlock keys;
  const std::byte* query_strips;
  int heads;  // of each token
  int latent_dim;
  int key_dim;
  int padded_dim;
};

// The floats from one key to the next, once they are widened. An odd number of cache lines spreads a column
// over all the sets of the first-level cache.
constexpr std::size_t widened_key_floats(std::size_t padded_dim) { return padded_dim | 16; }

constexpr std::size_t latent_scratch_bytes(std::size_t latent_dim, std::size_t padded_dim,
                                           std::size_t strip_heads) {
  return kKeyBlock * (widened_key_floats(padded_dim) + strip_heads) * sizeof(float) +
         strip_heads * summary_bytes(latent_dim);
}

struct KernelSet {
  int lanes;

  // Fills one vector of each pair of a strip from up to `lanes` plain rows, padding with zeros.
  void (*pack)(const std::byte* rows, int row_count, std::size_t row_bytes, bool four_bit,
               std::byte* strip_vector);
  void (*matmul)(const MatmulBlock& block);
  void (*attend)(const AttentionBlock& block);
  void (*attend_latent)(const LatentBlock& block);
  // Folds the summary of the next block of keys into that of all before it.
  void (*fold)(const Summary* next, int value_dim, Summary* total);

  // These work on one row of `n` values. An output may be the first input.
  void (*scale)(const float* x, float factor, int n, float* output);
  void (*add)(const float* x, const float* y, int n, float* output);
  void (*swiglu)(const float* gate, const float* up, int n, float* output);
  void (*rms_norm)(const float* x, const float* weight, float epsilon, int n, float* output);
  void (*rope)(const float* x, const float* angles, int n, float* output);
  void (*quantize)(const ActivationFormat& format, const float* x, int n, std::byte* output);
  void (*narrow)(const float* x, int n, FloatType type, std::byte* output);
  // sum += weight * x, or sum = weight * x if `first`.
  void (*accumulate)(const std::byte* x, FloatType type, float weight, bool first, int n, float* sum);
  // Ignores NaN.
  float (*maximum)(const float* x, int n);
  // Writes exp((x - shift) * factor) and returns its sum.
  float (*exponentials)(const float* x, float shift, float factor, int n, float* output);
  // Zeroes each weight whose key is NaN or below `least_key`, and returns the sum of the others. The keys may
  // be the weights.
  float (*keep_at_least)(const float* keys, float least_key, int n, float* weights);

  // For the roofline. `bytes` is a multiple of 4096; the other two return the multiply-adds that they did.
  std::int32_t (*read_memory)(const std::byte* start, std::size_t bytes);
  std::int64_t (*spin_int8)(int rounds);
  std::int64_t (*spin_float)(int rounds);
};

}  // namespace moesaic::cpu
