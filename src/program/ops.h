#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "program/buffer.h"
#include "program/weight.h"

// What each op computes. Buffers are f32 unless a comment says otherwise. No op lets one token's row affect
// another's, except that attention reads the earlier tokens of its own sequence from the cache.
namespace moesaic::op {

// output = table[token], with `tokens` i32.
struct Embed {
  BufferId tokens, output;
  Weight table;
};

// output[i] = input[indices[i]], in any format.
struct GatherRows {
  BufferId indices, input, output;
};

struct Scale {
  BufferId input, output;
  float factor;
};

struct Add {
  BufferId left, right, output;
};

// output = input / sqrt(mean(input^2) + epsilon) * weight + bias, over each stretch of a row that is as long
// as the weight.
struct RmsNorm {
  BufferId input, output;
  std::vector<float> weight;
  std::vector<float> bias;  // may be empty
  float epsilon;
};

// The next two prepare a matmul's input. They have one setting for all rows; or, given the `offsets` of
// Groups, one for each expert's rows.

// output[c] = input[order[c]]
struct Permute {
  BufferId input, output;
  std::vector<std::vector<std::int32_t>> orders;
  std::optional<BufferId> offsets;
};

// See quantize_activations().
struct Quantize {
  BufferId input, output;
  std::vector<ActivationFormat> formats;
  std::optional<BufferId> offsets;
};

// Which rows of a grouped matmul belong to which expert.
struct Groups {
  BufferId offsets;  // i32: expert e has output rows offsets[e] up to offsets[e + 1]
  // i32: the input row of each output row. Unset if the input is already in the output's order.
  std::optional<BufferId> source_rows;

  bool operator==(const Groups&) const = default;
};

// output = input * weight^T + bias, rounded to the output's float type. Each group of inputs is summed on its
// own, exactly if the input is int8; the sum is multiplied by the token's scale and then by the weight's.
struct Matmul {
  BufferId input, output;
  std::vector<Weight> weights;  // one, or one for each expert
  std::optional<Groups> groups;
};

// output = silu(gate) * up
struct SwiGlu {
  BufferId gate, up, output;
};

// Fused: two Matmul ops on one input, SwiGlu, and perhaps Quantize.
struct GatedMatmul {
  BufferId input, output;
  std::vector<Weight> gate, up;
  std::optional<Groups> groups;
  std::vector<ActivationFormat> output_formats;  // those of Quantize, if any
};

// For each frequency f, cos(position * f) * factor; then the sines likewise. `positions` is i32.
struct RopeAngles {
  BufferId positions, output;
  std::vector<float> frequencies;
  float factor;
};

// Rotates channels j and j + d/2 of each head by angle j, d being the width of `angles`.
struct Rope {
  BufferId input, angles, output;
};

struct HeadShape {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  // The room that the cache gives each key and each value, so that kernels can read whole vectors.
  int padded_dim() const { return (head_dim + 15) / 16 * 16; }
};

// Rounds each token's keys and values into the cache. `slots` is i32: page * kPageTokens + place in the page.
struct StoreKv {
  BufferId keys, values, slots, cache;
  HeadShape shape;
};

// Grouped-query attention of each row over positions 0 to its own, as the cache stores them. `sequences`
// gives each row's line of `page_table`; they and `positions` are i32. The rows of one sequence are adjacent
// and in order of position.
struct Attention {
  BufferId queries, positions, sequences, page_table, cache, output;
  HeadShape shape;
  float scale;
};

// `experts` (i32) gets the largest logits' ids, best first; the lower id wins a tie, and NaN counts as minus
// infinity. `weights` gets their softmax: over the chosen if `renormalize`, or else over all.
struct Route {
  BufferId logits, experts, weights;
  bool renormalize;
};

// Sorts the token-expert pairs by expert, stably. `offsets` and `source_rows` are as in Groups, and
// `pair_rows` (i32) gives the sorted row of each pair. Each expert's number of pairs is added to its int64 in
// `load`.
struct GroupByExpert {
  BufferId experts, offsets, source_rows, pair_rows, load;
};

// output = the sum, in top-k order, of weights[j] * rows[pair_rows[j]], with `rows` of any float type.
struct Combine {
  BufferId rows, pair_rows, weights, output;
};

// Turns a SampleRequest into a SampledToken. A draw walks the kept tokens in order of id.
struct Sample {
  BufferId logits, requests, output;
};

}  // namespace moesaic::op

namespace moesaic {

using Op = std::variant<op::Embed, op::GatherRows, op::Scale, op::Add, op::RmsNorm, op::Permute, op::Quantize,
                        op::Matmul, op::SwiGlu, op::GatedMatmul, op::RopeAngles, op::Rope, op::StoreKv,
                        op::Attention, op::Route, op::GroupByExpert, op::Combine, op::Sample>;

enum class Access {
  SameRow,  // read only at the row being computed
  AnyRow,
  Write,
};

struct Operand {
  BufferId* buffer;
  Access access;
};

// How an op uses its buffers: all that most passes need to know about it.
struct Signature {
  std::vector<Operand> operands;
  // Light work that is done one row at a time, over the rows of the first operand.
  bool row_wise = false;
  // The output may overwrite the first operand.
  bool in_place = false;
};

// The operands point into `op`, so that a pass can rewire it.
Signature signature(Op& op);

std::vector<Weight> weights_of(const Op& op);

}  // namespace moesaic
