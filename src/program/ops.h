#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "program/attention_spec.h"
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

// output = input / sqrt(mean(input^2) + epsilon) * weight + bias, over each segment of `length` columns. It
// is NaN if the sum of the squares exceeds the range of f32.
struct RmsNorm {
  BufferId input, output;
  std::vector<float> weight;  // covers whole segments, and repeats along the row
  std::vector<float> bias;    // likewise, or empty
  float epsilon;
  int length;
  bool subtracts_mean = false;  // This is done first, and makes the op a LayerNorm.
};

// The next two ops serve hyper-connections, where a row holds several residual streams side by side.

// Output stream j = the sum, in order of i, of weights[i * (the output's streams) + j] * input stream i.
// Without `weights`, they are all 1.
struct MixStreams {
  BufferId input, output;
  std::optional<BufferId> weights;
  int stream_width;
};

// Computes the gates of manifold-constrained hyper-connections (mHC) for n streams, from z = input * scales +
// biases. The first n are sigmoid(z) + epsilon, and a row may end there. The next n are 2 * sigmoid(z). The
// last n * n form a matrix, whose rows go through a softmax and get epsilon added. Its columns are then
// divided by their sums plus epsilon; each further Sinkhorn iteration does that to the rows and then to the
// columns.
struct StreamGates {
  static constexpr int kMaxStreams = 16;

  BufferId input, output;
  std::vector<float> scales, biases;  // one for each column
  int streams;
  int iterations;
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
// `positions` is i32, and `offset` is first added to each.
struct RopeAngles {
  BufferId positions, output;
  std::vector<float> frequencies;
  float factor;
  int offset = 0;
};

// A head's rotary channels start at `first`, and there are as many, d, as `angles` has columns. Pair j is
// channels j and j + d/2 of those, or 2j and 2j + 1 if they are interleaved.
struct RotaryChannels {
  int first = 0;
  bool interleaved = false;
};

// Rotates pair j of each head by angle j. A head's other channels stay as they are.
struct Rope {
  BufferId input, angles, output;
  int head_dim;
  RotaryChannels channels = {};
};

// Rounds each token's two vectors, of every KV head, into the cache. `slots` is i32: the KV block times
// kKvBlockSize, plus the token's offset in that block.
struct CacheWrite {
  std::array<BufferId, 2> vectors;
  BufferId slots, cache;
  AttentionSpec spec;
  std::optional<BufferId> positions = {};  // A compressed cache takes only the rows that end a group.
  bool keeps_type = false;                 // The flags that choose a cache's type leave this one alone.
};

// These i32 inputs lead from a row to its sequence's entries in a cache, as Attention describes.
struct CacheReader {
  BufferId positions, sequences, block_table, cache;
};

// Pools each group of `ratio` tokens into one vector, which goes to the row of the group's last token. Other
// rows get zeros. The cache, of a float type, has each token's values and gates. Each channel's values are
// weighted by the softmax over the tokens of gate + biases[position % ratio], or equally if there are no
// gates.
//
// With `overlaps`, the values and gates are twice as wide as the output. A group contributes the second
// halves, and the group before it, if there is one, the first halves.
struct Compress {
  CacheReader source;
  BufferId output;
  AttentionSpec spec;  // of the cache
  int ratio;
  bool overlaps;
  std::vector<float> biases;  // [ratio][gate]
};

// Scores each row's candidates against a cache of index keys, and writes the numbers of the best to `output`
// (i32) in ascending order. The lower number wins a tie, and NaN counts as minus infinity. The columns past
// SelectionSpec::chosen() are -1. The score takes one of two forms:
// - The cache has one key k for each candidate, and its score is the sum over the heads of
//   head_weights[h] * max(q[h] * k, 0). Without `head_weights`, they are all 1.
// - If the selection is per head, the cache has every token's key, and the score is the largest q[h] * k of
// the
//   candidate's tokens. A row of `output` then has `top_k` columns for each head.
struct Indexer {
  BufferId queries;
  std::optional<BufferId> head_weights;
  CacheReader source;
  BufferId output;
  AttentionSpec spec;  // of the cache
  SelectionSpec selection;
};

// A selection is the output of an Indexer.
struct Selection {
  BufferId candidates;
  SelectionSpec spec;
};

// These are the compressed entries of a whole sequence, in a cache that is otherwise like the layer's own.
struct CompressedKeys {
  BufferId block_table, cache;
  int ratio;
};

// Each row attends to positions 0 to its own, as the cache stores them. `sequences` gives each token's row of
// `block_table`; they and `positions` are i32. The rows of one sequence are adjacent and in order of
// position.
//
// With a window, a row sees only the last of those positions. The block table still starts at position 0. For
// a KV block that none of the sequence's rows can see, it names one that exists and may hold any bits.
//
// If the spec is sparse, a row may also see `compressed` keys, those of every group that has ended, which
// come before the others. A `selection` then picks among them, one entry for each candidate. Without
// compressed keys, it picks among the tokens. Keys are always taken in order of position.
struct Attention {
  BufferId queries;
  std::optional<BufferId> rotary_queries;  // in the latent layout, these meet the rotary keys
  BufferId positions, sequences, block_table, cache, output;
  AttentionSpec spec;
  // If there are sinks, each query head's softmax has one more logit, which is not scaled and has no value.
  std::vector<float> sinks;
  std::optional<Selection> selection = {};
  std::optional<CompressedKeys> compressed = {};
  std::optional<Quantize> quantize = {};  // A back end may fuse this op, which reads `output`.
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
  float gate_lower_bound = 0;  // It is negative in Kimi Delta Attention (KDA), whose heads are not grouped.

  bool is_kda() const { return gate_lower_bound < 0; }
  // A value head has this many numbers in `a`.
  int decay_width() const { return is_kda() ? key_dim : 1; }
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
// In KDA, `a` and `dt_bias` have a number for each key channel, and the first step scales that channel's row
// of S by exp(gate_lower_bound * sigmoid(decay_rate * (a + dt_bias))).
struct DeltaRule {
  BufferId qkv, a, b, updates, state, output;
  DeltaRuleSpec spec;
  std::vector<float> decay_rates, dt_biases;  // Each value head has a rate, which is exp(A_log).
  int log_tokens = 1;
};

// The rule says how a token's experts are chosen and weighted.
struct RoutingRule {
  enum class Scoring { Softmax, Sigmoid, SqrtSoftplus };

  Scoring scoring = Scoring::Softmax;
  bool renormalize = false;  // divides the chosen experts' scores by their sum (plus 1e-20)
  float scale = 1;           // multiplies the weights last
  // Softmax has no bias. If there is one, experts are ranked by score + bias in f32, and not by
  // their logits.
  std::vector<float> bias;
  // Only a rule with a bias may have groups. The experts form this many equal groups of neighbours, each
  // ranked by the f32 sum of its best two; outside the best `groups_kept`, none is chosen.
  int groups = 1;
  int groups_kept = 1;
};

// Sorts the token-expert pairs by expert, stably. `offsets` and `source_rows` are as in Groups, and
// `pair_rows` (i32) gives the sorted row of each pair. Each expert's number of pairs is added to its int64 in
// `load`.
struct GroupByExpert {
  BufferId experts, offsets, source_rows, pair_rows, load;
};

// `experts` (i32) gets the chosen ids, best first, and `weights` (f32) their weights. In every ranking the
// lower id wins a tie, and NaN counts as minus infinity.
struct Route {
  BufferId logits, experts, weights;
  RoutingRule rule;
  // In hashed routing, these floats are the ids of the experts, which are then only weighted.
  std::optional<BufferId> choices = {};
  std::optional<GroupByExpert> grouping = {};  // A back end may fuse this op, which reads `experts`.
};

// output = the sum, in top-k order, of weights[j] * rows[pair_rows[j]], with `rows` of any float type.
struct MoeSum {
  BufferId rows, pair_rows, weights, output;
};

// Turns a SampleRequest into a SampledToken. A draw walks the kept tokens in order of id. A row's
// LogitEdits start at its row of `edits`, and may run on into later rows that have none. A row of `masks`
// (i32) has bit t % 32 of word t / 32 set if token t is allowed. Both are read only as far as the request
// says.
struct Sample {
  BufferId logits, requests, edits, masks, output;
};

// Ends a graph that the next graph continues, where the partition pass has cut a program. The host reads
// `reads` and writes `writes` before it launches the next, and scratch buffers keep their contents.
struct GraphBreak {
  std::vector<BufferId> reads, writes;
};

// No back end sees the remaining ops, since the partition pass cuts a graph at each.

// With --cpu-moe, these two ops enclose the device's work on one layer's routed experts. The first takes the
// tokens and their groups to the host. The second fills in the rows of `results` whose experts the device
// lacks. `layer` counts the program's layers that have such a pair.
struct OffloadExperts {
  std::vector<BufferId> inputs;
  BufferId offsets, source_rows;
  int layer;
};

struct AwaitExperts {
  BufferId results;
  int layer;
};

// The last three are collectives. They move bytes between ranks and never add. Every rank must come to them
// in the same order.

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
                        op::MixStreams, op::StreamGates, op::Permute, op::Quantize, op::Matmul,
                        op::HeadMatmul, op::GatedMatmul, op::RopeAngles, op::Rope, op::CacheWrite,
                        op::Compress, op::Indexer, op::Attention, op::CausalConv, op::DeltaRule, op::Route,
                        op::GroupByExpert, op::MoeSum, op::Sample, op::GraphBreak, op::OffloadExperts,
                        op::AwaitExperts, op::AllGather, op::MoeDispatch, op::MoeCombine>;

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
bool is_offload(const Op& op);
std::vector<Weight> weights_of(const Op& op);

}  // namespace moesaic
