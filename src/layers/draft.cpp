#include "layers/draft.h"

#include <algorithm>
#include <climits>

#include "layers/lm_head.h"

namespace moesaic {
namespace {

int read_draft_layer_count(const Config& config, std::string_view key) {
  const int announced = config.integer(key, 1);
  if (announced < 0) config.reject(key, "expected 0 or more");
  return announced;
}

// A checkpoint may announce draft layers that were dropped when it was converted. If its tensors are assumed,
// it has one if its config names any.
int count_stored_layers(const WeightScope& layers, int first, int limit, bool is_named) {
  if (layers.is_assumed()) return std::min(limit, is_named ? 1 : 0);
  int count = 0;
  while (count < limit && !(layers / (first + count)).empty()) ++count;
  return count;
}

// Returns how many of the stored draft layers to record, and sets the others aside.
int keep_draft_layers(const WeightScope& layers, int first, int stored) {
  const LoadOptions& options = layers.options();
  const int kept = options.every_matrix ? stored : std::min(stored, options.draft_layer ? 1 : 0);
  for (int unused = kept; unused < stored; ++unused) (layers / (first + unused)).set_aside();
  return kept;
}

// A draft layer's embedding and lm_head are usually absent or repeat the main ones, which then serve for
// both.
Weight own_or_main(const WeightScope& own, const WeightScope& main, const Weight& main_weight,
                   MatrixRole role) {
  if (own.empty() || (!own.options().every_matrix && own.repeats(main))) {
    own.set_aside();
    return main_weight;
  }
  return (own / "weight").matrix({main_weight->info().rows, main_weight->info().columns}, role);
}

Value project_in_float(ModelBuilder& m, const WeightScope& w, Value x) {
  return m.tp.matmul(x, (w / "weight").matrix({m.hidden_size, m.ops[x].width}, MatrixRole::KeptFloat));
}

class DraftRecorder {
 public:
  // Records the main lm_head, and the graph that takes the backbone's states.
  DraftRecorder(ModelBuilder& model, const LanguageModel& weights, Value states, Value hidden)
      : m_(model), w_(weights), main_lm_head_(record_lm_head(model, weights.lm_head, hidden)) {
    draft_.take_backbone_states = m_.ops.begin_graph();
    draft_.state_rows = m_.ops.input("state rows", RowDomain::Tokens, RowFormat::I32);
    states_ = m_.ops.share(m_.ops.gather_rows(draft_.state_rows, m_.ops.share(states)));
  }

  // Records the graphs of the layer that drafts.
  void record(const DraftLayer& layer) {
    draft_.layer = m_.ops.begin_graph();
    const Value kept = m_.ops.share(m_.ops.gather_rows(m_.io.output_rows, next_states(layer)));

    draft_.lm_head = m_.ops.begin_graph();
    const LmHead head = lm_head(layer);
    draft_.sampled =
        head.sample(head.logits(layer.lm_head_input(m_.ops.gather_rows(m_.io.lm_head_rows, kept))));

    draft_.take_draft_states = m_.ops.begin_graph();
    m_.ops.gather_rows_into(draft_.state_rows, kept, states_);
    m_.io.draft = draft_;
  }

  // Both record a graph that nothing runs, only so that its matrices are taken from the checkpoint.
  void take_matrices(const DraftLayer& layer) {
    m_.ops.begin_graph();
    layer.lm_head_input(next_states(layer));
    lm_head(layer);
  }
  void take_matrices(const RecordLayer& record_layer, const WeightScope& layer, int number) {
    m_.ops.begin_graph();
    record_layer(layer, number, states_);
  }

 private:
  // A second draft starts from the result. In DeepSeek's layer, vLLM zeroes the embedding at position 0 and
  // this does not; a draft cannot change a reply, so neither choice can.
  Value next_states(const DraftLayer& layer) {
    const Weight table = own_or_main(layer.embedding, w_.embedding, m_.embedding(), MatrixRole::Embedding);
    const Value embeddings = m_.ops.embed(m_.io.tokens, table);
    // `rot.weight` puts back the weights of the final norm, which QuaRot moves into the lm_head. Residual
    // streams come from before that norm.
    const bool rotates = w_.root.dialect().rotates_draft_states() && m_.ops[states_].width == m_.hidden_size;
    return layer.next_states(embeddings, rotates ? project_in_float(m_, w_.root / "rot", states_) : states_);
  }

  LmHead lm_head(const DraftLayer& layer) {
    const Weight& main = main_lm_head_.weight;
    const Weight weight = own_or_main(layer.lm_head, main == m_.embedding() ? w_.embedding : w_.lm_head, main,
                                      MatrixRole::Head);
    return weight == main ? main_lm_head_ : LmHead(m_, weight);
  }

  ModelBuilder& m_;
  const LanguageModel& w_;
  const LmHead main_lm_head_;
  DraftIo draft_;
  Value states_{};
};

}  // namespace

int count_draft_layers(const Config& config, std::string_view key, const WeightScope& layers) {
  if (read_draft_layer_count(config, key) > 0 || layers.options().every_matrix)
    return count_stored_layers(layers, 0, INT_MAX, config.has(key));
  layers.set_aside();
  return 0;
}

Value join_draft_inputs(ModelBuilder& m, const WeightScope& token_norm, const WeightScope& state_norm,
                        const WeightScope& projection, Value embeddings, Value states) {
  const Value tokens = m.norm(token_norm, embeddings);
  return project_in_float(m, projection, m.ops.concat(tokens, m.norm(state_norm, states)));
}

Value join_draft_streams(ModelBuilder& m, const WeightScope& token_projection,
                         const WeightScope& stream_projection, Value tokens, Value streams) {
  const int hidden = m.hidden_size;
  const Value added = project_in_float(m, token_projection, tokens);
  const Weight shard =
      m.tp.shard((stream_projection / "weight").matrix({hidden, hidden}, MatrixRole::KeptFloat));
  std::optional<Value> joined;
  for (int first = 0; first < m.ops[streams].width; first += hidden) {
    const Value own = m.ops.matmul(m.ops.slice(streams, first, hidden), shard);
    const Value stream = m.ops.add(m.tp.all_gather(own, hidden), added);
    joined = joined ? m.ops.concat(*joined, stream) : stream;
  }
  return joined.value();
}

Model finish_with_draft_layers(ModelBuilder& m, const LanguageModel& w, Value states, Value hidden,
                               const DraftLayers& drafts) {
  const int kept = keep_draft_layers(drafts.layers, drafts.first, drafts.stored);
  if (kept == 0) return finish_with_lm_head(m, w.lm_head, hidden);

  DraftRecorder recorder(m, w, states, hidden);
  recorder.record(drafts.layer(drafts.first));
  for (int number = drafts.first + 1; number < drafts.first + kept; ++number)
    recorder.take_matrices(drafts.layer(number));
  return m.finish();
}

Model finish_with_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                        const RecordLayer& record_layer) {
  const auto draft = [&](int number) {
    const WeightScope layer = w.layers / number;
    const auto next_states = [&, layer, number](Value embeddings, Value states) {
      const Value x =
          join_draft_inputs(m, layer / "enorm", layer / "hnorm", layer / "eh_proj", embeddings, states);
      return m.norm(layer / "shared_head.norm", record_layer(layer, number, x));
    };
    return DraftLayer{layer / "embed_tokens", layer / "shared_head.head", next_states};
  };
  const std::string_view key = config.spelling({"num_nextn_predict_layers", "num_mtp_layers"});
  const int stored =
      count_stored_layers(w.layers, m.layer_count, read_draft_layer_count(config, key), config.has(key));
  return finish_with_draft_layers(m, w, hidden, hidden, {w.layers, m.layer_count, stored, draft});
}

Model finish_with_qwen_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value states,
                             Value hidden, const DescribeQwenDraft& draft, const RecordLayer& record_layer) {
  const WeightScope mtp = w.root.spelling({"mtp", "model.mtp", "model.language_model.mtp"});
  const std::string_view key =
      config.spelling({"mtp_num_hidden_layers", "num_nextn_predict_layers", "num_mtp_layers"});
  const int kept = keep_draft_layers(mtp / "layers", 0, count_draft_layers(config, key, mtp / "layers"));
  if (kept == 0) {
    mtp.set_aside();
    return finish_with_lm_head(m, w.lm_head, hidden);
  }

  if (mtp.options().draft_layer) config.allow_only(R"({"mtp_use_dedicated_embeddings": false})");
  DraftRecorder recorder(m, w, states, hidden);
  recorder.record(draft(mtp, 0));
  for (int number = 1; number < kept; ++number)
    recorder.take_matrices(record_layer, mtp / "layers" / number, number);
  return m.finish();
}

Model finish_with_qwen_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                             const RecordLayer& record_layer) {
  const auto draft = [&](const WeightScope& mtp, int number) {
    const auto next_states = [&, mtp, number](Value embeddings, Value states) {
      const Value x = join_draft_inputs(m, mtp / "pre_fc_norm_embedding", mtp / "pre_fc_norm_hidden",
                                        mtp / "fc", embeddings, states);
      return m.norm(mtp / "norm", record_layer(mtp / "layers" / number, number, x));
    };
    return DraftLayer{mtp / "embed_tokens", mtp / "lm_head", next_states};
  };
  return finish_with_qwen_draft(m, config, w, hidden, hidden, draft, record_layer);
}

}  // namespace moesaic
