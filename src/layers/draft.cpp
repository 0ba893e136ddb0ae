#include "layers/draft.h"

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

// A draft layer's embedding and head usually repeat the main ones, which then serve for both.
Weight own_or_main(const WeightScope& own, const WeightScope& main, const Weight& main_weight,
                   MatrixRole role) {
  if (own.empty() || (!own.options().every_matrix && own.repeats(main))) {
    own.set_aside();
    return main_weight;
  }
  return (own / "weight").matrix({main_weight->info().rows, main_weight->info().columns}, role);
}

// From the states, and the tokens after them, to the states of those tokens.
Value draft_layer(Decoder& d, const WeightScope& w, int number, Value states,
                  const RecordLayer& record_layer) {
  const WeightScope layer = w / "model.layers" / number;
  const auto project = [&](const WeightScope& weights, Value x) {
    return d.matmul(x, (weights / "weight").matrix({d.hidden_size, d.ops[x].width}, MatrixRole::KeptFloat));
  };
  const Weight table =
      own_or_main(layer / "embed_tokens", w / "model.embed_tokens", d.embedding(), MatrixRole::Embedding);
  const Value tokens = d.norm(layer / "enorm", d.ops.embed(d.io().tokens, table));
  if (w.dialect().rotates_draft_states()) states = project(w / "rot", states);
  const Value joined = project(layer / "eh_proj", d.ops.concat(tokens, d.norm(layer / "hnorm", states)));
  return d.norm(layer / "shared_head.norm", record_layer(number, joined));
}

Weight draft_lm_head(const Decoder& d, const WeightScope& w, int number) {
  const WeightScope main = w / (d.head() == d.embedding() ? "model.embed_tokens" : "lm_head");
  return own_or_main(w / "model.layers" / number / "shared_head.head", main, d.head(), MatrixRole::Head);
}

}  // namespace

Model finish_with_draft(Decoder& d, const Config& config, const WeightScope& w, Value hidden,
                        const RecordLayer& record_layer) {
  const LoadOptions& options = w.options();
  const int stored = count_draft_layers(config, w / "model.layers", d.layer_count);
  const int recorded = options.every_matrix ? stored : std::min(stored, options.draft_layer ? 1 : 0);
  for (int unused = recorded; unused < stored; ++unused)
    (w / "model.layers" / (d.layer_count + unused)).set_aside();
  if (recorded == 0) return d.finish(w / "lm_head", hidden);
  d.record_lm_head(w / "lm_head", d.ops.share(hidden));

  const ModelIo& io = d.io();
  DraftIo draft;
  draft.take_backbone_states = d.ops.begin_graph();
  draft.state_rows = d.ops.input("state rows", RowDomain::Tokens, RowFormat::I32);
  const Value states = d.ops.share(d.ops.gather_rows(draft.state_rows, hidden));

  draft.layer = d.begin_pass();
  const Value results = draft_layer(d, w, d.layer_count, states, record_layer);
  const Value kept = d.ops.share(d.ops.gather_rows(io.output_rows, results));

  draft.head = d.ops.begin_graph();
  draft.sampled = d.sample(d.logits(kept, draft_lm_head(d, w, d.layer_count)));

  // No port leads to these: they are recorded only so that their matrices are taken.
  for (int number = d.layer_count + 1; number < d.layer_count + recorded; ++number) {
    d.begin_pass();
    draft_layer(d, w, number, states, record_layer);
    draft_lm_head(d, w, number);
  }

  // This op writes a buffer that already exists, which those from the builder never do.
  draft.take_draft_states = d.ops.begin_graph();
  Model model = d.release();
  model.program[draft.take_draft_states].emplace_back(op::GatherRows{draft.state_rows, kept, states});
  model.io.draft = draft;
  return model;
}

}  // namespace moesaic
