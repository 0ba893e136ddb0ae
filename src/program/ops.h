#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "program/buffer.h"
#include "program/elementwise.h"
#include "program/state_update.h"
#include "program/weights/weight.h"

// This header says what each op computes. A buffer holds floats unless a comment says otherwise, and a result
// is rounded to its buffer's type. No op lets one token's row affect another's, except that attention and
// the recurrent ops see the earlier tokens of their own sequence.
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

// output = kind(input, parameter), element by element. Only some kinds read the parameter.
struct Unary {
  BufferId input, output;
  UnaryKind kind;
  float parameter;
};

// output = kind(left, right, parameter), element by element. Only some kinds read the parameter. If `right`
// has one column, that serves for all of `left`'s.
struct Binary {
  BufferId left, right, output;
  BinaryKind kind;
  float parameter = 0;
};

// output = as many of the input's columns as it has room for, from column `first` on.
struct Slice {
  BufferId input, output;
  int first;
};

// output = left's columns, then right's.
struct Concat {
  BufferId left, right, output;
};

// output = input / sqrt(mean(input^2) + epsilon) * weight + bias, over each segment of a row that is as long
// as the weight. It is NaN if the sum of the squares exceeds the range of f32.
struct RmsNorm {
  BufferId input, output;
  std::vector<float> weight;
  std::vector<float> bias;  // may be empty
  float epsilon;
};

// Permute and Quantize prepare a matmul's input. They have one setting for all rows or, given the `offsets`
// of Groups, one for each expert's rows.

// output[c] = input[order[c]]
struct Permute {
  BufferId input, output;
  std::vector<std::vector<std::int32_t>> orders;
  std::optional<BufferId> offsets;
};

// The output has int8 or FP8 rows: see quantize_activations().
struct Quantize {
  BufferId input, output;
  std::vector<ActivationFormat> formats;
  std::optional<BufferId> offsets;
};

// The groups say which rows of a grouped matmul belong to which expert.
struct Groups {
  BufferId offsets;  // i32: expert e has output rows offsets[e] up to offsets[e + 1]
  // i32: the input row of each output row. It is unset if the input is already in the output's order.
  std::optional<BufferId> source_rows;

  bool operator==(const Groups&) const = default;
};

// output = input * weight^T + bias, rounded to the output's float type. Each group of inputs is summed on its
// own, exactly if the input is int8; the sum is multiplied by the token's scale and then by the weight's. An
// FP8 input counts as the f32 values that it decodes to.
struct Matmul {
  BufferId input, output;
  std::vector<Weight> weights;  // one, or one for each expert
  std::optional<Groups> groups;
};

// A row has one segment for each head: output segment h = input segment h * weights[h]^T. The weights are
// alike, float, and without bias.
struct HeadMatmul {
  BufferId input, output;
  std::vector<Weight> weights;
};

// This fused op stands for two Matmul ops on one input, a Binary op on their results, and perhaps a Quantize.
struct GatedMatmul {
  BufferId input, output;
  std::vector<Weight> gate, up;
  std::optional<Groups> groups;
  BinaryKind activation;
  std::vector<ActivationFormat> output_formats;  // empty if there is no Quantize
  float activation_parameter = 0;
};

// A row of `output` (f32) has cos(position * f) * factor for each frequency f, and then the sines likewise.
// `positions` is i32.
struct RopeAngles {
  BufferId positions, output;
  std::vector<float> frequencies;
  float factor;
};

// Rotates channels j and j + d/2 of each head by angle j, d being the width of `angles`. A head's channels
// from d on stay as they are.
struct Rope {
  BufferId input, angles, output;
  int head_dim;
};

// The cache holds two vectors for each token and KV head. The layout says what they are.
enum class KeyLayout {
  // The vectors are the key and the value, as in grouped-query attention (GQA).
  GroupedQuery,
  // The vectors are a latent vector and a rotary key, as in the absorbed form of multi-head latent attention
  // (MLA). Together they are the key of the only KV head, and the latent vector is also its value.
  Latent,
};

// The spec describes one layer's attention. The layer's CacheWrite and Attention have the same one.
struct AttentionSpec {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;  // the width of a head's query, value and output; in MLA, that is the latent width
  float scale = 1;   // multiplies the scores before the softmax
  KeyLayout layout = KeyLayout::GroupedQuery;
  int rotary_key_dim = 0;  // only the latent layout has a separate rotary key
  int window = 0;          // A row sees this many positions, its own among them. 0 sets no limit.

  static constexpr AttentionSpec latent(int heads, int latent_dim, int rotary_dim, float score_scale = 1) {
    return {heads, 1, latent_dim, score_scale, KeyLayout::Latent, rotary_dim};
  }

  bool is_latent() const { return layout == KeyLayout::Latent; }
  // This many query heads read each KV head.
  int group_size() const { return query_heads / kv_heads; }
  // cached_dims() returns the widths of the two cached vectors. padded_dims() returns the room that each
  // gets, so that kernels can read whole SIMD vectors.
  std::array<int, 2> cached_dims() const { return {head_dim, is_latent() ? rotary_key_dim : head_dim}; }
  std::array<int, 2> padded_dims() const {
    const auto [first, second] = cached_dims();
    return {(first + 15) / 16 * 16, (second + 15) / 16 * 16};
  }
};

// Rounds each token's two vectors, of every KV head, into the cache. `slots` is i32: the KV block times
// kKvBlockSize, plus the token's offset in that block.
struct CacheWrite {
  std::array<BufferId, 2> vectors;
  BufferId slots, cache;
  AttentionSpec spec;
};

// Each row attends to positions 0 to its own, as the cache stores them. `sequences` gives each token's row of
// `block_table`; they and `positions` are i32. The rows of one sequence are adjacent and in order of
// position.
//
// With a window, a row sees only the last of those positions. The block table still starts at position 0. For
// a KV block that none of the sequence's rows can see, it names one that exists and may hold any bits.
struct Attention {
  BufferId queries;
  std::optional<BufferId> rotary_queries;  // in the latent layout, these meet the rotary keys
  BufferId positions, sequences, block_table, cache, output;
  AttentionSpec spec;
  // If there are sinks, each query head's softmax has one more logit, which is not scaled and has no value.
  std::vector<float> sinks;
};

// The next two ops are recurrent: they run along each sequence, token by token, so that a result cannot
// depend on how a sequence was cut into steps. `updates` has a StateUpdate for each sequence, which gives its
// rows. `state` has a row of f32 for each state slot, whose size caches.h gives. An update has at most
// `log_tokens` tentative rows.

// output[t][c] = silu(the sum over j of weights[j][c] * input[t - (taps - 1) + j][c]), where t counts a
// sequence's tokens and zeros precede the first. The state is the last taps - 1 inputs.
struct CausalConv {
  BufferId input, updates, state, output;
  int taps;
  std::vector<float> weights;  // [tap][channel]
  int log_tokens = 1;
};

struct DeltaRuleSpec {
  int key_heads = 0;
  int value_heads = 0;  // Value head h reads the query and key of head h / group_size().
  int key_dim = 0;
  int value_dim = 0;

  int group_size() const { return value_heads / key_heads; }
  int input_width() const { return 2 * key_heads * key_dim + value_heads * value_dim; }
};

// Computes the gated delta rule of Gated DeltaNet. A row of `qkv` has all queries, all keys and then all
// values, and a row of `a` or `b` has a number for each value head. Each query and key is first divided by
// sqrt(its sum of squares + 1e-6), and a query also by sqrt(key_dim). A value head has a state S of [key_dim,
// value_dim], and does this for each token:
//   S = S * exp(-decay_rate * softplus(a + dt_bias))
//   S = S + k (sigmoid(b) * (v - S^T k))^T
//   output = S^T q
struct DeltaRule {
  BufferId qkv, a, b, updates, state, output;
  DeltaRuleSpec spec;
  std::vector<float> decay_rates, dt_biases;  // one for each value head; a rate is exp(A_log)
  int log_tokens = 1;
};

// The rule says how a token's experts are chosen and weighted.
struct RoutingRule {
  enum class Scoring { Softmax, Sigmoid };

  Scoring scoring = Scoring::Softmax;
  bool renormalize = false;  // divides the chosen experts' scores by their sum (plus 1e-20)
  float scale = 1;           // multiplies the weights last
  // Only Sigmoid may have a bias. If there is one, experts are ranked by score + bias in f32, and not by
  // their logits.
  std::vector<float> bias;
  // Only a rule with a bias may have groups. The experts form this many equal groups of neighbours, each
  // ranked by the f32 sum of its best two; outside the best `groups_kept`, none is chosen.
  int groups = 1;
  int groups_kept = 1;
};

// `experts` (i32) gets the chosen ids, best first, and `weights` (f32) their weights. In every ranking the
// lower id wins a tie, and NaN counts as minus infinity.
struct Route {
  BufferId logits, experts, weights;
  RoutingRule rule;
};

// Sorts the token-expert pairs by expert, stably. `offsets` and `source_rows` are as in Groups, and
// `pair_rows` (i32) gives the sorted row of each pair. Each expert's number of pairs is added to its int64 in
// `load`.
struct GroupByExpert {
  BufferId experts, offsets, source_rows, pair_rows, load;
};

// output = the sum, in top-k order, of weights[j] * rows[pair_rows[j]], with `rows` of any float type.
struct MoeSum {
  BufferId rows, pair_rows, weights, output;
};

// Turns a SampleRequest into a SampledToken. A draw walks the kept tokens in order of id. A row of `edits`
// has room for a LogitEdit for every token, and a row of `masks` (i32) has bit t % 32 of word t / 32 set if
// token t is allowed. Both are read only as far as the request says.
struct Sample {
  BufferId logits, requests, edits, masks, output;
};

// Ends a graph that the next graph continues, where the partition pass has cut a program. The host reads
// `reads` and writes `writes` before it launches the next, and scratch buffers keep their contents.
struct GraphBreak {
  std::vector<BufferId> reads, writes;
};

// The remaining ops are collectives. They move bytes between ranks and never add. Every rank must come to
// them in the same order, and no back end sees them: see passes/partition.h.

// output = the inputs of a group's ranks, side by side.
struct AllGather {
  enum class Group { Replica, All };

  BufferId input, output;
  Group group;
  std::vector<int> starts;  // the first column of each rank of the group, and then the output's width
};

// Takes each token's row of `input` to the ranks that hold its `experts` (i32), where it becomes a row of
// `output`. `offsets` and `source_rows` are then as in Groups, for the experts that this rank holds.
struct MoeDispatch {
  BufferId experts, input, output, offsets, source_rows;
  int expert_count;
};

// Returns the experts' results to the replicas that sent the tokens in the last MoeDispatch. `output` gets
// this rank's columns of a row for each of its replica's own pairs, in the order of GroupByExpert.
struct MoeCombine {
  BufferId input, output;
  int width;  // the columns of an expert's result, over all ranks
};

}  // namespace moesaic::op

namespace moesaic {

using Op = std::variant<op::Embed, op::GatherRows, op::Unary, op::Binary, op::Slice, op::Concat, op::RmsNorm,
                        op::Permute, op::Quantize, op::Matmul, op::HeadMatmul, op::GatedMatmul,
                        op::RopeAngles, op::Rope, op::CacheWrite, op::Attention, op::CausalConv,
                        op::DeltaRule, op::Route, op::GroupByExpert, op::MoeSum, op::Sample, op::GraphBreak,
                        op::AllGather, op::MoeDispatch, op::MoeCombine>;

enum class Access {
  SameRow,  // read only at the row being computed
  AnyRow,
  Write,
};

struct Operand {
  BufferId* buffer;
  Access access;
};

// The signature says how an op uses its buffers, which is all that most passes need to know about it.
struct Signature {
  std::vector<Operand> operands;
  // A row-wise op is light work that is done one row at a time, over the rows of the first operand.
  bool row_wise = false;
  // The output may overwrite the first operand.
  bool in_place = false;
};

// The operands point into `op`, so that a pass can rewire it.
Signature signature(Op& op);

bool is_collective(const Op& op);
std::vector<Weight> weights_of(const Op& op);

}  // namespace moesaic
