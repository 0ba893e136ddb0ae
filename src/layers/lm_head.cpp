#include "layers/lm_head.h"

namespace moesaic {
namespace {

// A tied checkpoint may store the lm_head all the same, perhaps quantized.
Weight load_lm_head(const ModelBuilder& m, const WeightScope& stored) {
  if (m.ties_embeddings && !stored.exists()) return m.embedding();
  return stored.matrix({m.vocabulary_size, m.hidden_size}, MatrixRole::Head);
}

}  // namespace

Value LmHead::logits(Value states) const {
  return m_.tp.all_gather(m_.ops.matmul(states, shard_, FloatType::F32), m_.vocabulary_size);
}

Value LmHead::sample(Value logits) const { return m_.ops.share(m_.ops.sample(logits, m_.io.sampling)); }

LmHead record_lm_head(ModelBuilder& m, const WeightScope& w, Value hidden, float logit_scale) {
  ModelIo& io = m.io;
  io.output_rows = m.ops.input("output rows", RowDomain::Outputs, RowFormat::I32);
  const Value outputs = m.ops.share(m.ops.gather_rows(io.output_rows, hidden));

  io.lm_head = m.ops.begin_graph();
  io.lm_head_rows = m.ops.input("lm_head rows", RowDomain::LmHeadRows, RowFormat::I32);
  io.sampling = m.ops.sample_inputs(RowDomain::LmHeadRows, m.vocabulary_size);
  LmHead lm_head(m, load_lm_head(m, w / "weight"));
  Value logits = lm_head.logits(m.ops.gather_rows(io.lm_head_rows, outputs));
  if (logit_scale != 1) logits = m.ops.scale(logits, logit_scale);
  io.logits = m.ops.share(logits);
  io.sampled = lm_head.sample(logits);
  return lm_head;
}

}  // namespace moesaic
