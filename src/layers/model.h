#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "layers/ngram_table.h"
#include "program/builder.h"

namespace moesaic {

// DraftIo has the graphs and buffers of a draft (MTP) layer. The layer's row at position p takes the state of
// position p and the token at p + 1, and predicts the token at p + 2. It has a cache of its own, in the same
// KV blocks and slots as the backbone's.
//
// A draft pass launches one of the two `take` graphs, then `layer`, both with the pass's row counts, and then
// `lm_head`. It reads the inputs of ModelIo, filled anew, and leaves the backbone's states as they are.
struct DraftIo {
  // Each `take` graph gives row r of the pass the state of row `state_rows[r]`. For the first draft, that is
  // a row of the last backbone launch's tokens. For later drafts, it is one of the outputs that the last
  // launch of `layer` kept.
  GraphId take_backbone_states{};
  GraphId take_draft_states{};
  Value state_rows{};  // one for each token

  // This graph is like the backbone, but `tokens` holds each row's next token.
  GraphId layer{};

  // This graph is like the main lm_head, with the same `lm_head_rows` and `sampling`, over the outputs that
  // `layer` kept.
  GraphId lm_head{};
  Value sampled{};  // SampledToken
};

// The host fills this f32 input with each token's rows of the table.
struct NgramInput {
  Value embeddings{};
  std::shared_ptr<const NgramTable> table;
};

// A step talks to a model's program through these buffers. The inputs are i32 unless marked.
struct ModelIo {
  // The backbone takes tokens to hidden states, and keeps those of `output_rows`.
  GraphId backbone{};
  Value tokens{};
  AttentionMetadata attention{};
  AttentionMetadata window_attention{};  // has slots and a block table of its own, for layers with a window
  Value state_updates{};                 // StateUpdate, for recurrent layers
  std::vector<NgramInput> ngram_inputs;
  Value output_rows{};

  // The lm_head takes some of those states, `lm_head_rows`, to sampled tokens, on every rank.
  GraphId lm_head{};
  Value lm_head_rows{};
  SampleInputs sampling{};  // see op::Sample
  Value logits{};           // f32, of the whole vocabulary
  Value sampled{};          // SampledToken

  std::optional<DraftIo> draft;  // if LoadOptions::draft_layer asked for it
};

// Every layer of routed experts has this shape. It is all zero in a dense model.
struct ExpertShape {
  int count = 0;
  int width = 0;
  int hidden_size = 0;
  int top_k = 0;
  int max_pairs_per_token = 0;  // on this rank
};

// A Model is one rank's shard, recorded as a program.
struct Model {
  Program program;
  ModelIo io;
  int vocabulary_size = 0;
  int max_positions = 0;
  ExpertShape experts;
  FloatType dtype = FloatType::Bf16;  // of the KV cache, and of experts' outputs
  bool has_dspark_layers = false;  // The checkpoint has these in place of an MTP layer, and they never run.
};

}  // namespace moesaic
