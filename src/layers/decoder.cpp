#include "layers/decoder.h"

#include "program/sampling.h"

namespace moesaic {
namespace {

op::AttentionSpec read_heads(const Config& config) {
  constexpr int kMaxQueryWidth = 1 << 24;
  const int query_heads = config.count("num_attention_heads");
  const op::AttentionSpec heads{query_heads, config.count("num_key_value_heads", query_heads),
                                config.count("head_dim", config.count("hidden_size") / query_heads)};
  if (query_heads % heads.kv_heads != 0)
    config.reject("num_key_value_heads", "it must divide num_attention_heads");
  if (heads.head_dim > kMaxQueryWidth / query_heads)
    config.reject("head_dim", "too large for this many heads");
  return heads;
}

// Settings that would change the forward pass in ways that are not built.
void refuse_unsupported(const Config& config) {
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.reject("hidden_act", "only silu is supported");
  if (config.flag("use_sliding_window", false) && config.has("sliding_window")) {
    config.reject("use_sliding_window", "sliding-window attention is not supported");
  }
}

}  // namespace

Weight share_of(const Weight& whole, IndexRange rows) {
  return rows.count == whole->info().rows ? whole : slice_rows(whole, rows.first, rows.count);
}

Decoder::Decoder(const Config& config, const WeightScope& w) : Decoder(config, w, read_heads(config)) {}

Decoder::Decoder(const Config& config, const WeightScope& w, op::AttentionSpec rotary_heads)
    : rank(w.rank()),
      hidden_size(config.count("hidden_size")),
      layer_count(config.count("num_hidden_layers")),
      heads(rotary_heads),
      rope(read_rope(config, heads.head_dim)),
      norm_epsilon_(static_cast<float>(config.positive("rms_norm_eps", 1e-6))),
      tied_lm_head_(config.flag("tie_word_embeddings", false)) {
  refuse_unsupported(config);
  model_.vocabulary_size = config.count("vocab_size");
  model_.max_positions = rope.max_positions;
  const bool is_f16 = config.text(config.spelling({"dtype", "torch_dtype"}), "") == "float16";
  model_.dtype = w.options().dtype.value_or(is_f16 ? FloatType::F16 : FloatType::Bf16);

  const auto per_token = [&](const char* name) { return ops.input(name, RowDomain::Tokens, RowFormat::I32); };
  ModelIo& io = model_.io;
  io.tokens = per_token("tokens");
  // The engine widens the block table once it has settled the context length.
  io.placement = {per_token("positions"), per_token("sequences"), per_token("slots"),
                  ops.input("page table", RowDomain::Sequences, RowFormat::I32)};
  io.backbone = begin_pass();
}

GraphId Decoder::begin_pass() {
  const GraphId graph = ops.begin_graph();
  rope_angles_ = ops.rope_angles(placement().positions, rope.frequencies, rope.factor);
  return graph;
}

Value Decoder::embed(const WeightScope& table) {
  embedding_ = (table / "weight").matrix({model_.vocabulary_size, hidden_size}, MatrixRole::Embedding);
  return ops.embed(model_.io.tokens, embedding_);
}

Value Decoder::norm(const WeightScope& w, int width, Value x) {
  auto [weight, bias] = w.norm(width);
  return ops.rms_norm(x, std::move(weight), norm_epsilon_, std::move(bias));
}

Value Decoder::linear(const WeightScope& w, int outputs, Value x, bool bias) {
  return matmul(x, (w / "weight").matrix({outputs, ops[x].width}, MatrixRole::Dense, bias));
}

Value Decoder::matmul_share(Value x, const Weight& whole) {
  return ops.matmul(x, share_of(whole, rank.layout.outputs_of(rank.number, whole->info().rows)));
}

Value Decoder::join(Value share, int width) {
  return join(share, op::AllGather::Group::Replica,
              [&](int place) { return rank.layout.outputs_of(rank.tp_group().first + place, width); });
}

Value Decoder::join(Value share, op::AllGather::Group tp_group,
                    const std::function<IndexRange(int)>& share_of) {
  const int ranks = tp_group == op::AllGather::Group::Replica ? rank.tp_group().count : rank.layout.ranks();
  if (ranks == 1) return share;
  std::vector<int> starts{0};
  for (int place = 0; place < ranks; ++place) starts.push_back(starts.back() + share_of(place).count);
  return ops.all_gather(share, tp_group, std::move(starts));
}

Value Decoder::logits(Value states, const Weight& head) {
  const Value rows = ops.gather_rows(model_.io.lm_head_rows, states);
  return head == head_ ? join(ops.matmul(rows, lm_head_shard_, FloatType::F32), model_.vocabulary_size)
                       : matmul(rows, head);
}

Value Decoder::sample(Value logits) {
  return rank.tp_rank() == 0 ? ops.share(ops.sample(logits, model_.io.sampling)) : Value{};
}

Model Decoder::finish(const WeightScope& head, Value hidden, float logit_scale) {
  record_lm_head(head, hidden, logit_scale);
  return release();
}

void Decoder::record_lm_head(const WeightScope& head, Value hidden, float logit_scale) {
  ModelIo& io = model_.io;
  io.output_rows = ops.input("output rows", RowDomain::Outputs, RowFormat::I32);
  const Value outputs = ops.share(ops.gather_rows(io.output_rows, hidden));

  io.head = ops.begin_graph();
  io.lm_head_rows = ops.input("head rows", RowDomain::LmHeadRows, RowFormat::I32);
  io.sampling = ops.sample_inputs(RowDomain::LmHeadRows, model_.vocabulary_size);
  // A tied checkpoint may store the head all the same, perhaps quantized.
  const WeightScope stored = head / "weight";
  head_ = tied_lm_head_ && !stored.exists()
              ? embedding_
              : stored.matrix({model_.vocabulary_size, hidden_size}, MatrixRole::Head);
  lm_head_shard_ = share_of(head_, rank.layout.outputs_of(rank.number, model_.vocabulary_size));
  Value scores = logits(outputs, head_);
  if (logit_scale != 1) scores = ops.scale(scores, logit_scale);
  io.logits = ops.share(scores);
  io.sampled = sample(scores);
}

Model Decoder::release() {
  model_.program = std::move(ops).finish();
  return std::move(model_);
}

}  // namespace moesaic
