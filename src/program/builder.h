#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "program/program.h"

namespace moesaic {

// A value is a buffer, seen as the result of an op.
using Value = BufferId;

// A routing has the experts that each token chose, and the token-expert pairs sorted by expert.
struct Routing {
  Value experts, weights;
  Value offsets, source_rows, pair_rows, load;
};

// A dispatch brings these tokens to a rank's experts. In their `routing`, only `offsets` and `source_rows`
// are set.
struct ReceivedTokens {
  Value rows;
  Routing routing;
};

// The metadata places a step's tokens in their sequences and in the KV cache.
struct AttentionMetadata {
  Value positions, sequences, slots, block_table;
};

// A sparse layer's attention may take these inputs too.
struct SparseKeys {
  std::optional<op::Selection> selection;
  std::optional<op::CompressedKeys> compressed;
};

// The Sample op takes these inputs beside the logits.
struct SampleInputs {
  Value requests, edits, masks;
};

// The builder records ops, and checks each against its operands. ops.h says what they compute. A rank's shard
// of a value may have no columns, and an op with such a result is left out.
//
// A result is just "float", and the back end chooses its type. Only a type that is part of the model's
// definition or of the host's interface is named. An op that works in place, or only copies, keeps the type
// of its first operand.
class ProgramBuilder {
 public:
  // Later ops go to a new graph.
  GraphId begin_graph();
  Program finish() && { return std::move(program_); }

  const Buffer& operator[](Value value) const { return program_[value]; }

  Value input(std::string name, RowDomain domain, RowFormat format, int width = 1);
  // Lets the host and later graphs read the value.
  Value share(Value value);

  Value embed(Value tokens, Weight table);
  Value gather_rows(Value indices, Value input);
  // Writes into a shared value that an earlier graph also writes, so that a later graph can take its input
  // from either.
  void gather_rows_into(Value indices, Value input, Value output);
  Value unary(UnaryKind kind, Value input, float parameter = 0);
  // A gated activation of two matmuls' results makes them f32, as they are inside a fused kernel.
  Value binary(BinaryKind kind, Value left, Value right, float parameter = 0);
  Value scale(Value input, float factor) { return unary(UnaryKind::Scale, input, factor); }
  Value add(Value left, Value right) { return binary(BinaryKind::Add, left, right); }
  Value swiglu(Value gate, Value up) { return binary(BinaryKind::SwiGlu, gate, up); }
  Value slice(Value input, int first, int count);
  Value concat(Value left, Value right);
  Value rms_norm(Value input, std::vector<float> weight, float epsilon, std::vector<float> bias = {});
  // Norms each segment of `length` columns by itself, with the weights of its own columns.
  Value grouped_rms_norm(Value input, int length, std::vector<float> weight, float epsilon);
  Value layer_norm(Value input, std::vector<float> weight, float epsilon, std::vector<float> bias);
  // The result has as many streams as the weights give, or as `streams` says if there are none.
  Value mix_streams(Value input, int stream_width, Value weights);
  Value sum_streams(Value input, int stream_width, int streams = 1);
  Value stream_gates(Value input, std::vector<float> scales, std::vector<float> biases, int streams,
                     int iterations, float epsilon);

  // matmul() and grouped_matmul() first reorder and quantize the input as the weights call for. `result`
  // fixes the result's type.
  Value matmul(Value input, Weight weight, std::optional<FloatType> result = std::nullopt);
  // `input` has a row for each token, or for each sorted pair; the result has one for each sorted pair.
  Value grouped_matmul(Value input, std::vector<Weight> experts, const Routing& routing,
                       std::optional<FloatType> result = std::nullopt);
  Value head_matmul(Value input, std::vector<Weight> heads);
  Routing route(Value logits, int top_k, op::RoutingRule rule, std::optional<Value> choices = std::nullopt);
  Value moe_sum(Value rows, const Routing& routing, std::optional<FloatType> result = std::nullopt);

  // A graph computes equal angles once, however many layers ask for them.
  Value rope_angles(Value positions, const std::vector<float>& frequencies, float factor, int offset = 0);
  // Without `head_dim`, a head is as wide as the angles.
  Value rope(Value input, Value angles, std::optional<int> head_dim = std::nullopt,
             op::RotaryChannels channels = {});
  // Returns the new cache that holds the two vectors of the spec's layout: keys and values, or latent vectors
  // and rotary keys.
  Value cache_write(Value first, Value second, const AttentionMetadata& metadata,
                    const op::AttentionSpec& spec, FloatType type);
  Value attention(Value queries, Value cache, const AttentionMetadata& metadata,
                  const op::AttentionSpec& spec, std::optional<Value> rotary_queries = std::nullopt,
                  std::vector<float> sinks = {}, const SparseKeys& sparse = {});
  // Caches each token's values and gates in `type`, for as long as its group needs them, and pools them. The
  // gates may have no columns. `window` is the metadata of the layers with a window.
  Value compress(Value values, Value gates, const AttentionMetadata& window, int ratio, bool overlaps,
                 std::vector<float> biases, FloatType type);
  // Caches the keys, of which a selection that is not per head takes only each unit's last, and selects.
  op::Selection indexer(Value queries, std::optional<Value> head_weights, Value keys,
                        const AttentionMetadata& metadata, const op::SelectionSpec& spec, FloatType type);

  // Returns the input that the recurrent ops take as `updates`. Each of them gets a new state.
  Value state_updates();
  // `weights` is [tap][channel].
  Value causal_conv(Value input, Value updates, std::vector<float> weights);
  Value delta_rule(Value qkv, Value a, Value b, Value updates, const op::DeltaRuleSpec& spec,
                   std::vector<float> decay_rates, std::vector<float> dt_biases);

  SampleInputs sample_inputs(RowDomain domain, int vocabulary_size);
  Value sample(Value logits, const SampleInputs& inputs);

  // The input may be wider than `starts` allows it, and then gives its first columns.
  Value all_gather(Value input, op::AllGather::Group group, std::vector<int> starts);
  // `readers` are the weights, of all ranks, that will multiply the input. If they agree on how it is to be
  // quantized, that is done first. `held` is the number of this rank's experts.
  ReceivedTokens moe_dispatch(Value input, const Routing& routing, const std::vector<Weight>& readers,
                              int held);
  // `results` is unset on a rank without experts. This rank gets `columns` of their `width`.
  Value moe_combine(std::optional<Value> results, const Routing& routing, FloatType type, int width,
                    int columns);

 private:
  // A preparation is a matmul's input, with the reordering and rounding that each of its weights needs.
  struct Preparation {
    Value input;
    std::vector<ActivationFormat> formats;
    std::vector<std::vector<std::int32_t>> orders;

    bool operator==(const Preparation&) const = default;
  };

  static Preparation preparation_for(const std::vector<Weight>& weights, Value input);
  Value prepare(Preparation wanted, const Routing* routing);
  Value norm(op::RmsNorm op, std::string name);
  Value mix(Value input, int stream_width, std::optional<Value> weights, int streams);
  Value scratch(std::string name, Rows rows, RowFormat format, int width);
  Value scratch_like(std::string name, Value model);
  Value operand_for(const std::vector<Weight>& weights, Value input, const Routing* routing);
  void record(Op op);
  // Throws an Error that names the op and prints its operands, unless `valid`.
  void check(bool valid, std::string_view op, std::initializer_list<Value> operands) const;
  bool is(Value value, RowFormat format) const { return program_[value].format == format; }
  bool is_float(Value value) const;
  bool is_float(Value value, Rows rows, int width) const;

  Program program_;
  // This memo lets a value be prepared once, however many matmuls of a graph read it.
  std::vector<std::pair<Preparation, Value>> prepared_;
  std::set<Value> products_;  // the results of matmuls
};

}  // namespace moesaic
