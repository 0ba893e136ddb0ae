#include "layers/model_builder.h"

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

FloatType read_dtype(const Config& config, const LoadOptions& options) {
  const bool is_f16 = config.text(config.spelling({"dtype", "torch_dtype"}), "") == "float16";
  return options.dtype.value_or(is_f16 ? FloatType::F16 : FloatType::Bf16);
}

}  // namespace

int count_up_to(const Config& config, int limit, std::string_view key, std::optional<int> fallback) {
  const int count = config.count(key, fallback);
  if (count > limit) config.reject(key, "expected at most " + std::to_string(limit));
  return count;
}

ModelBuilder::ModelBuilder(const Config& config, const LoadOptions& options, const Rank& rank,
                           NormCentre norm_centre)
    : tp(ops, rank),
      hidden_size(count_up_to(config, kMaxHiddenSize, "hidden_size")),
      layer_count(read_layer_count(config)),
      vocabulary_size(config.count("vocab_size")),
      ties_embeddings(config.flag("tie_word_embeddings", false)),
      dtype(read_dtype(config, options)),
      norm_epsilon_(static_cast<float>(config.positive("rms_norm_eps", 1e-6))),
      norm_centre_(norm_centre) {
  const auto per_token = [&](const char* name) { return ops.input(name, RowDomain::Tokens, RowFormat::I32); };
  io.tokens = per_token("tokens");
  // The context length depends on the memory that this program leaves, so Shard::set_cache_size() gives the
  // block table its width later.
  io.attention = {per_token("positions"), per_token("sequences"), per_token("slots"),
                  ops.input("block table", RowDomain::Sequences, RowFormat::I32)};
  io.window_attention = {io.attention.positions, io.attention.sequences, per_token("window slots"),
                         ops.input("window block table", RowDomain::Sequences, RowFormat::I32)};
  io.state_updates = ops.state_updates();
  io.backbone = ops.begin_graph();
}

Value ModelBuilder::embed(const WeightScope& table) {
  embedding_ = (table / "weight").matrix({vocabulary_size, hidden_size}, MatrixRole::Embedding);
  return ops.embed(io.tokens, embedding_);
}

Value ModelBuilder::norm(const WeightScope& w, int width, Value x, NormCentre centre) {
  auto [weight, bias] = centre == NormCentre::Zero ? w.zero_centred_norm(width) : w.norm(width);
  return ops.rms_norm(x, std::move(weight), norm_epsilon_, std::move(bias));
}

Value ModelBuilder::norm_streams(const WeightScope& w, Value streams) {
  return ops.grouped_rms_norm(streams, hidden_size, w.zero_centred_norm(ops[streams].width).weight,
                              norm_epsilon_);
}

Value ModelBuilder::linear(const WeightScope& w, int outputs, Value x, bool bias) {
  return tp.matmul(x, (w / "weight").matrix({outputs, ops[x].width}, MatrixRole::Dense, bias));
}

Value ModelBuilder::sigmoid_gate(Value x, Value gate) {
  return ops.binary(BinaryKind::Multiply, x, ops.unary(UnaryKind::Sigmoid, gate));
}

Value ModelBuilder::rotate(Value x, const Rope& rope, int offset) {
  note_positions(rope);
  const Value angles = ops.rope_angles(io.attention.positions, rope.frequencies, rope.factor, offset);
  return ops.rope(x, angles, rope.head_dim, rope.channels);
}

void ModelBuilder::note_positions(const Rope& rope) {
  max_positions_ = std::max(max_positions_, rope.max_positions);
}

void ModelBuilder::note_experts(ExpertShape shape) {
  shape.max_pairs_per_token = std::max(shape.max_pairs_per_token, experts_.max_pairs_per_token);
  experts_ = shape;
}

Model ModelBuilder::finish() {
  Program program = std::move(ops).finish();
  program[io.attention.block_table].patched = program[io.window_attention.block_table].patched = true;
  return {.program = std::move(program),
          .io = io,
          .vocabulary_size = vocabulary_size,
          .max_positions = max_positions_,
          .experts = experts_,
          .dtype = dtype};
}

}  // namespace moesaic
