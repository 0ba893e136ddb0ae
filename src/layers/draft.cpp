#include "layers/draft.h"

#include <algorithm>
#include <climits>

#include "layers/lm_head.h"

namespace moesaic {
namespace {

// A draft layer is a decoder layer with these weights around it.
struct DraftWeights {
  WeightScope layer;
  int number;
  WeightScope embedding, token_norm, state_norm, projection, final_norm, lm_head;
};

DraftWeights deepseek_draft_weights(const LanguageModel& w, int number) {
  const WeightScope layer = w.layers / number;
  return {.layer = layer,
          .number = number,
          .embedding = layer / "embed_tokens",
          .token_norm = layer / "enorm",
          .state_norm = layer / "hnorm",
          .projection = layer / "eh_proj",
          .final_norm = layer / "shared_head.norm",
          .lm_head = layer / "shared_head.head"};
}

DraftWeights qwen_draft_weights(const WeightScope& mtp) {
  return {.layer = mtp / "layers.0",
          .number = 0,
          .embedding = mtp / "embed_tokens",
          .token_norm = mtp / "pre_fc_norm_embedding",
          .state_norm = mtp / "pre_fc_norm_hidden",
          .projection = mtp / "fc",
          .final_norm = mtp / "norm",
          .lm_head = mtp / "lm_head"};
}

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

class DraftRecorder {
 public:
  // Records the main lm_head, and the graph that takes the backbone's states.
  DraftRecorder(ModelBuilder& model, const LanguageModel& weights, Value hidden,
                const RecordLayer& record_layer)
      : m_(model),
        w_(weights),
        record_layer_(record_layer),
        main_lm_head_(record_lm_head(model, weights.lm_head, model.ops.share(hidden))) {
    draft_.take_backbone_states = m_.ops.begin_graph();
    draft_.state_rows = m_.ops.input("state rows", RowDomain::Tokens, RowFormat::I32);
    states_ = m_.ops.share(m_.ops.gather_rows(draft_.state_rows, hidden));
  }

  // Records the graphs of the layer that drafts.
  void record(const DraftWeights& weights) {
    draft_.layer = m_.ops.begin_graph();
    const Value kept = m_.ops.share(m_.ops.gather_rows(m_.io.output_rows, next_states(weights)));

    draft_.lm_head = m_.ops.begin_graph();
    const LmHead head = lm_head(weights);
    draft_.sampled = head.sample(head.logits(kept));

    draft_.take_draft_states = m_.ops.begin_graph();
    m_.ops.gather_rows_into(draft_.state_rows, kept, states_);
    m_.io.draft = draft_;
  }

  // Both record a graph that nothing runs, only so that its matrices are taken from the checkpoint.
  void take_matrices(const DraftWeights& weights) {
    m_.ops.begin_graph();
    next_states(weights);
    lm_head(weights);
  }
  void take_matrices(const WeightScope& layer, int number) {
    m_.ops.begin_graph();
    record_layer_(layer, number, states_);
  }

 private:
  // Takes some states, after their final norm, and the tokens after them, and returns the states of those
  // tokens. A second draft starts from that result. In DeepSeek's layer, vLLM zeroes the embedding at
  // position 0 and this does not; a draft cannot change a reply, so neither choice can.
  Value next_states(const DraftWeights& weights) {
    const auto project = [&](const WeightScope& scope, Value x) {
      return m_.tp.matmul(
          x, (scope / "weight").matrix({m_.hidden_size, m_.ops[x].width}, MatrixRole::KeptFloat));
    };
    const Weight table =
        own_or_main(weights.embedding, w_.backbone / "embed_tokens", m_.embedding(), MatrixRole::Embedding);
    const Value tokens = m_.norm(weights.token_norm, m_.ops.embed(m_.io.tokens, table));
    const Value states =
        w_.root.dialect().rotates_draft_states() ? project(w_.root / "rot", states_) : states_;
    const Value joined =
        project(weights.projection, m_.ops.concat(tokens, m_.norm(weights.state_norm, states)));
    return m_.norm(weights.final_norm, record_layer_(weights.layer, weights.number, joined));
  }

  LmHead lm_head(const DraftWeights& weights) {
    const Weight& main = main_lm_head_.weight;
    const WeightScope main_scope = main == m_.embedding() ? w_.backbone / "embed_tokens" : w_.lm_head;
    const Weight weight = own_or_main(weights.lm_head, main_scope, main, MatrixRole::Head);
    return weight == main ? main_lm_head_ : LmHead(m_, weight);
  }

  ModelBuilder& m_;
  const LanguageModel& w_;
  const RecordLayer& record_layer_;
  const LmHead main_lm_head_;
  DraftIo draft_;
  Value states_{};
};

}  // namespace

Model finish_with_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                        const RecordLayer& record_layer) {
  const int first = m.layer_count;
  const std::string_view key = config.spelling({"num_nextn_predict_layers", "num_mtp_layers"});
  const int stored =
      count_stored_layers(w.layers, first, read_draft_layer_count(config, key), config.has(key));
  const int kept = keep_draft_layers(w.layers, first, stored);
  if (kept == 0) return finish_with_lm_head(m, w.lm_head, hidden);

  DraftRecorder recorder(m, w, hidden, record_layer);
  recorder.record(deepseek_draft_weights(w, first));
  for (int number = first + 1; number < first + kept; ++number)
    recorder.take_matrices(deepseek_draft_weights(w, number));
  return m.finish();
}

Model finish_with_qwen_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                             const RecordLayer& record_layer) {
  const WeightScope mtp = w.root / "mtp";
  // As in vLLM, tensors under `mtp` are no fault even if the config announces fewer layers.
  const std::string_view key = config.spelling({"mtp_num_hidden_layers", "num_nextn_predict_layers"});
  const bool is_wanted = read_draft_layer_count(config, key) > 0 || mtp.options().every_matrix;
  const int stored = is_wanted ? count_stored_layers(mtp / "layers", 0, INT_MAX, config.has(key)) : 0;
  const int kept = keep_draft_layers(mtp / "layers", 0, stored);
  if (kept == 0) {
    mtp.set_aside();
    return finish_with_lm_head(m, w.lm_head, hidden);
  }

  if (mtp.options().draft_layer) config.allow_only(R"({"mtp_use_dedicated_embeddings": false})");
  DraftRecorder recorder(m, w, hidden, record_layer);
  recorder.record(qwen_draft_weights(mtp));
  for (int number = 1; number < kept; ++number) recorder.take_matrices(mtp / "layers" / number, number);
  return m.finish();
}

}  // namespace moesaic
