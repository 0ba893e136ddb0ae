#include "layers/draft.h"

#include <algorithm>

#include "layers/lm_head.h"

namespace moesaic {
namespace {

// A checkpoint may announce draft layers that were dropped when it was converted.
int count_draft_layers(const Config& config, const WeightScope& layers, int first) {
  const std::string_view key = config.spelling({"num_nextn_predict_layers", "num_mtp_layers"});
  const int announced = config.integer(key, 1);
  if (announced < 0) config.reject(key, "expected 0 or more");
  int count = 0;
  while (count < announced && !(layers / (first + count)).empty()) ++count;
  return count;
}

// A draft layer's embedding and lm_head usually repeat the main ones, which then serve for both.
Weight own_or_main(const WeightScope& own, const WeightScope& main, const Weight& main_weight,
                   MatrixRole role) {
  if (own.empty() || (!own.options().every_matrix && own.repeats(main))) {
    own.set_aside();
    return main_weight;
  }
  return (own / "weight").matrix({main_weight->info().rows, main_weight->info().columns}, role);
}

// Takes some states and the tokens after them, and returns the states of those tokens. A second draft starts
// from that result, after shared_head.norm. vLLM zeroes the embedding at position 0 and this layer does not;
// a draft cannot change a reply, so neither choice can.
Value draft_layer(ModelBuilder& m, const WeightScope& w, int number, Value states,
                  const RecordLayer& record_layer) {
  const WeightScope layer = w / "model.layers" / number;
  const auto project = [&](const WeightScope& weights, Value x) {
    return m.tp.matmul(x,
                       (weights / "weight").matrix({m.hidden_size, m.ops[x].width}, MatrixRole::KeptFloat));
  };
  const Weight table =
      own_or_main(layer / "embed_tokens", w / "model.embed_tokens", m.embedding(), MatrixRole::Embedding);
  const Value tokens = m.norm(layer / "enorm", m.ops.embed(m.io.tokens, table));
  if (w.dialect().rotates_draft_states()) states = project(w / "rot", states);
  const Value joined = project(layer / "eh_proj", m.ops.concat(tokens, m.norm(layer / "hnorm", states)));
  return m.norm(layer / "shared_head.norm", record_layer(number, joined));
}

LmHead draft_lm_head(ModelBuilder& m, const WeightScope& w, int number, const LmHead& main) {
  const WeightScope main_scope = w / (main.weight == m.embedding() ? "model.embed_tokens" : "lm_head");
  const Weight weight = own_or_main(w / "model.layers" / number / "shared_head.head", main_scope, main.weight,
                                    MatrixRole::Head);
  return weight == main.weight ? main : LmHead(m, weight);
}

}  // namespace

Model finish_with_draft(ModelBuilder& m, const Config& config, const WeightScope& w, Value hidden,
                        const RecordLayer& record_layer) {
  const LoadOptions& options = w.options();
  const int stored = count_draft_layers(config, w / "model.layers", m.layer_count);
  const int recorded = options.every_matrix ? stored : std::min(stored, options.draft_layer ? 1 : 0);
  for (int unused = recorded; unused < stored; ++unused)
    (w / "model.layers" / (m.layer_count + unused)).set_aside();
  if (recorded == 0) return finish_with_lm_head(m, w / "lm_head", hidden);
  const LmHead main_lm_head = record_lm_head(m, w / "lm_head", m.ops.share(hidden));

  DraftIo& draft = m.io.draft.emplace();
  draft.take_backbone_states = m.ops.begin_graph();
  draft.state_rows = m.ops.input("state rows", RowDomain::Tokens, RowFormat::I32);
  const Value states = m.ops.share(m.ops.gather_rows(draft.state_rows, hidden));

  draft.layer = m.ops.begin_graph();
  const Value results = draft_layer(m, w, m.layer_count, states, record_layer);
  const Value kept = m.ops.share(m.ops.gather_rows(m.io.output_rows, results));

  draft.lm_head = m.ops.begin_graph();
  const LmHead lm_head = draft_lm_head(m, w, m.layer_count, main_lm_head);
  draft.sampled = lm_head.sample(lm_head.logits(kept));

  draft.take_draft_states = m.ops.begin_graph();
  m.ops.gather_rows_into(draft.state_rows, kept, states);

  // Nothing runs these graphs. They are recorded only so that their matrices are taken from the checkpoint.
  for (int number = m.layer_count + 1; number < m.layer_count + recorded; ++number) {
    m.ops.begin_graph();
    draft_layer(m, w, number, states, record_layer);
    draft_lm_head(m, w, number, main_lm_head);
  }
  return m.finish();
}

}  // namespace moesaic
