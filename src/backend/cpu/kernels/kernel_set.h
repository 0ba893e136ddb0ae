#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/attention/tile.h"
#include "backend/cpu/kernels/delta_strip.h"
#include "core/float_type.h"
#include "quant/activations.h"
#include "quant/weight_format.h"

namespace moesaic {

// program/elementwise.h defines these. It is not included, so that a new kind does not recompile every
// kernel.
enum class UnaryKind : int;
enum class BinaryKind : int;

}  // namespace moesaic

// This is the boundary between portable code, which decides what to compute on which thread, and the kernels,
// which are compiled once for each instruction set. Only plain data crosses it.
namespace moesaic::cpu {

// Weights are packed in strips two vectors wide. Each 32-bit lane holds consecutive inputs of one output, and
// a strip is the sequence of such vector pairs along the inputs. Of eight 4-bit inputs, the first four are in
// the low halves of the lane's bytes and the others in the high halves.
// In a gated strip the first vector holds gate outputs, and the second the matching up outputs.
inline constexpr int kStripVectors = 2;
inline constexpr int kWordBytes = 4;
inline constexpr int kMaxStreams = 4;

// A policy says how a kernel reads weights that it uses once. Processors differ in which one is fastest, and
// no bit of the results depends on it.
struct PrefetchPolicy {
  bool several_streams;  // one row takes kMaxStreams strips at once, and two rows take two
  std::size_t ahead;     // bytes to prefetch, over all streams
};
// On Zen 3, four streams read an eighth faster than two, and twice the distance is slower.
inline constexpr PrefetchPolicy kSeveralStreams{.several_streams = true, .ahead = 2048};
// One stream decodes 6% to 11% faster than several on Zen 5, and reads about 11% faster on Emerald Rapids.
inline constexpr PrefetchPolicy kOneStream{.several_streams = false, .ahead = 4096};

// A blocking says how many rows a matmul takes at a time. They should stay in the second-level cache while
// the weights stream past them.
struct Blocking {
  std::size_t bytes;
  int min_rows, max_rows;
  int unit = 1;              // a block's height is a multiple of this
  bool copies_rows = false;  // Each thread that works on a block first copies all its rows into panels.
  int deep_rows = 0;  // This many may exceed `bytes`, since the kernel then takes a few inputs at a time.
};
struct Blockings {
  Blocking int8, floats;
  std::size_t attention_bytes = 200 << 10;  // for the queries that read a key tile together, and their sums
};
inline constexpr int kMaxBlockRows = 512;

inline constexpr int kPanelRowPadding = 32;
// A kernel that takes a few inputs at a time takes them for this many strips.
inline constexpr int kDeepSlabStrips = 8;

constexpr std::size_t panel_scratch_bytes(std::size_t rows, std::size_t depth, bool int8_rows) {
  // The panels hold the rows (a float as three bf16 parts), and the widest strip as bf16 with some of the
  // next. A deep slab's strips have 32 KiB of weights each, and two vectors of sums for each row.
  return (int8_rows ? 1 : 6) * (rows + kPanelRowPadding) * depth + 64 * (depth + 128) +
         kDeepSlabStrips * ((32 << 10) + 128 * (rows + kPanelRowPadding));
}

// A gated strip's output is one of these activations of its two vectors. They are those of BinaryKind.
enum class Gating { None, SwiGlu, SwiGluOai, SwiGluClamped };

// A block multiplies some rows of activations by some strips. Each output is summed in order of input, group
// by group, so its bits do not depend on how the work was cut up.
struct MatmulBlock {
  WeightFormat format;
  int depth;  // inputs
  const std::byte* const* rows;
  bool int8_rows;  // or else f32
  int row_count;
  std::byte* panels;  // panel_scratch_bytes() for an ISA extension's use; it may overlap `scratch`
  bool same_rows;     // the last block had these rows, and nothing has touched the panels since
  const std::byte* strips;
  int strip_count;
  int weight_bound;  // the largest KernelSet::weight_bound() of these int8 strips, or 0 if that is not known
  PrefetchPolicy prefetch;
  const std::byte* scales;  // [strip][group][lane of the strip]
  const std::byte* zeros;   // laid out like `scales`
  const float* bias;        // [strip][lane]; may be null
  Gating gating;
  float gating_limit;  // plain SwiGlu has none
  std::byte* output;
  std::size_t output_stride;
  FloatType output_type;
  int columns;  // outputs past this are padding, and are not written
  // For f32 rows, the scratch has room for a strip as f32, with its inputs rounded up to a multiple of 8. For
  // int8 rows it has int8_scratch_bytes(). It may be null.
  std::byte* scratch;
};

// This matmul rounds its f32 rows to bf16, for a processor that multiplies those faster.
struct Bf16Matmul {
  // Returns whether it takes such weights. It then takes them at every row count.
  bool (*suits)(const WeightFormat& format, int depth);
  void (*multiply)(const MatmulBlock& block);
  Blocking blocking;                 // counts the bytes of the f32 rows
  std::int64_t (*spin)(int rounds);  // as KernelSet::spin_float
};

// Int16Accumulator multiplies its rows by at most this many inputs of a strip at a time.
inline constexpr int kChunkInputs = 1024;

constexpr std::size_t int8_scratch_bytes(std::size_t rows, std::size_t depth) {
  // The scratch holds a chunk of weights, a list of spills at its longest and, for each row, its sums, its
  // totals, its pieces and its spills.
  return 64 * kChunkInputs + rows * (256 + 9 * (depth + 64) / 4);
}

inline constexpr int kMaxTileRows = 12;

struct KernelSet {
  int lanes;

  // Fills one vector of each pair of a strip from up to `lanes` plain rows, padding with zeros.
  void (*pack)(const std::byte* rows, int row_count, std::size_t row_bytes, bool four_bit,
               std::byte* strip_vector);
  // Measures a packed strip of int8 weights for int16_runs.h. It returns 0 if the matmul has no use for that.
  int (*weight_bound)(const std::byte* strip, std::size_t bytes);
  void (*matmul)(const MatmulBlock& block);
  const Bf16Matmul* bf16_matmul;  // may be null
  const Blockings* blockings;
  void (*attend)(const AttentionTile& tile);  // for F32 operands
  const PairAttention* pair_attention;
  // Folds the summary of the next key tile into the summary of all tiles before it.
  void (*fold)(const Summary* next, int value_dim, Summary* total);
  // Fills a KV head's part of a KV block, for a pair dot, from kKvBlockSize entries of a sparse cache.
  void (*gather_keys)(const CacheLayout& layout, const std::byte* const* entries, std::byte* block);
  // Writes `n` sums over the heads of weights[head] * max(scores[head][i], 0). The next head's scores are
  // `stride` floats on, and `n` is a multiple of 64.
  void (*sum_positive)(const float* scores, std::size_t stride, const float* weights, int heads, int n,
                       float* output);
  // Averages each of `n` channels of values[token][channel], weighted by the softmax of its gates.
  void (*softmax_pool)(const float* values, const float* gates, int tokens, int n, float* output);
  void (*delta_rule)(const DeltaStrip& strip);
  // Writes silu() of the sum over the taps of `n` inputs times their weights. The next tap's weights are
  // `weight_stride` floats on.
  void (*causal_conv)(const float* const* inputs, const float* weights, std::size_t weight_stride, int taps,
                      int n, float* output);

  // The next kernels work on one row of `n` values. An output may be the first input.
  void (*unary)(UnaryKind kind, const float* x, float parameter, int n, float* output);
  void (*binary)(BinaryKind kind, const float* x, const float* y, float parameter, int n, float* output);
  void (*rms_norm)(const float* x, const float* weight, float epsilon, int n, float* output);
  void (*rope)(const float* x, const float* angles, int n, float* output);
  void (*quantize)(const ActivationFormat& format, const float* x, int n, std::byte* output);
  void (*decode_fp8)(const Fp8Layout& layout, const std::byte* row, float* values);
  // Writes the codes of moesaic::encode_cached(), and returns the scale if the type has one.
  float (*encode_cached)(CacheType type, const float* x, int n, std::byte* codes);
  // Turns 16-bit codes, a whole number of squares wide, into operands, as write_operands() does.
  float (*recode_cached)(CacheType type, Operands operands, int n, std::byte* codes);
  // Adds each of `terms` rows times its weight, in order, to `sum`, or to zero if `first`.
  void (*accumulate)(const std::byte* const* rows, FloatType type, const float* weights, int terms,
                     bool first, int n, float* sum);
  // Returns the largest value, ignoring NaN.
  float (*maximum)(const float* x, int n);
  // Writes exp((x - shift) * factor) and returns its sum.
  float (*exponentials)(const float* x, float shift, float factor, int n, float* output);
  // Zeroes each weight whose key is NaN or below `min_key`, and returns the sum of the others. The keys may
  // be the weights.
  float (*keep_at_least)(const float* keys, float min_key, int n, float* weights);

  // The remaining kernels measure the roofline. `bytes` is a multiple of 4096, and a spin returns the
  // multiply-adds that it did.
  std::int32_t (*read_memory)(const std::byte* start, std::size_t bytes, PrefetchPolicy prefetch);
  std::int64_t (*spin_int8)(int rounds);
  std::int64_t (*spin_float)(int rounds);
};

}  // namespace moesaic::cpu
