#pragma once

#include <functional>

#include "layers/language_model.h"
#include "layers/model_builder.h"

// These functions replace finish_with_lm_head() in a family whose checkpoints may hold draft (MTP) layers.
// Only the first such layer is ever run, and only if LoadOptions asks for it.
namespace moesaic {

// Records the decoder layer of this number from these weights.
using RecordLayer = std::function<Value(const WeightScope& layer, int number, Value x)>;

// A draft layer takes a token's states, and the embedding of the token after it, to the states of that token.
struct DraftLayer {
  WeightScope embedding, lm_head;  // The main ones serve if these are absent.
  std::function<Value(Value embeddings, Value states)> next_states;
  std::function<Value(Value states)> lm_head_input = std::identity{};
};

// The draft layers are `layers / first` and those after it.
struct DraftLayers {
  WeightScope layers;
  int first = 0;
  int stored = 0;
  std::function<DraftLayer(int number)> layer;
};

// Returns how many layers are under `layers`, a prefix that only draft layers have. As in vLLM, they are no
// fault if `key` announces fewer, or none.
int count_draft_layers(const Config& config, std::string_view key, const WeightScope& layers);

// The first draft layer starts from `states`, and the main lm_head from `hidden`.
Model finish_with_draft_layers(ModelBuilder& m, const LanguageModel& w, Value states, Value hidden,
                               const DraftLayers& drafts);

// DeepSeek's draft layers are numbered on from the others.
Model finish_with_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                        const RecordLayer& record_layer);

// Qwen's draft layers are under `mtp`, and numbered from 0. They share all but their decoder layer, and
// `draft` describes the one with this decoder layer.
using DescribeQwenDraft = std::function<DraftLayer(const WeightScope& mtp, int number)>;
Model finish_with_qwen_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value states,
                             Value hidden, const DescribeQwenDraft& draft, const RecordLayer& record_layer);
// This is for Qwen3.5, whose draft layer has the form of DeepSeek's.
Model finish_with_qwen_draft(ModelBuilder& m, const Config& config, const LanguageModel& w, Value hidden,
                             const RecordLayer& record_layer);

// Returns the input of a draft layer's decoder layer in DeepSeek's form: the projection of the normed
// embeddings and states, side by side.
Value join_draft_inputs(ModelBuilder& m, const WeightScope& token_norm, const WeightScope& state_norm,
                        const WeightScope& projection, Value embeddings, Value states);
// With several residual streams, the input is the projection of each stream plus that of the embeddings. Both
// are already normed.
Value join_draft_streams(ModelBuilder& m, const WeightScope& token_projection,
                         const WeightScope& stream_projection, Value tokens, Value streams);

}  // namespace moesaic
