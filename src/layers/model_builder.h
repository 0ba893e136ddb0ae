#pragma once

#include "checkpoint/checkpoint.h"
#include "layers/model.h"
#include "layers/rope.h"
#include "layers/tensor_parallel.h"

namespace moesaic {

// These limits are far above any real model. A model is recorded, and `inspect` stands in for its missing
// tensors, before a wrong count shows, so they bound the time and memory that a bad config can take.
inline constexpr int kMaxLayers = 1 << 10;
inline constexpr int kMaxExperts = 1 << 13;
inline constexpr int kMaxExpertsInAllLayers = 1 << 19;
inline constexpr int kMaxHiddenSize = 1 << 17;
inline constexpr int kMaxFeedForwardWidth = 1 << 19;

// Reads a count that has a tighter bound than Config's, so that products of several cannot overflow.
int count_up_to(const Config& config, int limit, std::string_view key, std::optional<int> fallback = {});
inline int read_layer_count(const Config& config) {
  return count_up_to(config, kMaxLayers, "num_hidden_layers");
}

// A norm's stored weights lie around one, or else around zero, and then 1 is added to them.
enum class NormCentre { One, Zero };

// The builder records one rank's shard of a decoder-only model. It has the settings that all families spell
// alike, a step's inputs, and the smallest layers. It starts in the backbone's graph.
class ModelBuilder {
 public:
  ModelBuilder(const Config& config, const LoadOptions& options, const Rank& rank,
               NormCentre norm_centre = NormCentre::One);
  ModelBuilder(const ModelBuilder&) = delete;
  ModelBuilder& operator=(const ModelBuilder&) = delete;

  ProgramBuilder ops;
  TensorParallel tp;
  ModelIo io;
  const int hidden_size;
  const int layer_count;
  const int vocabulary_size;
  const bool ties_embeddings;  // the lm_head is the embedding, unless the checkpoint stores one
  const FloatType dtype;       // of the KV cache, and of the experts' outputs

  // Embeds the step's tokens. embedding() then returns the table.
  Value embed(const WeightScope& table);
  const Weight& embedding() const { return embedding_; }
  // These apply an RMS norm to whole rows, or to each segment of `width` channels. The last is for a norm
  // whose centre is not the model's.
  Value norm(const WeightScope& w, Value x) { return norm(w, ops[x].width, x); }
  Value norm(const WeightScope& w, int width, Value x) { return norm(w, width, x, norm_centre_); }
  Value norm(const WeightScope& w, int width, Value x, NormCentre centre);
  // This norm has no weights.
  Value plain_norm(int width, Value x) {
    return ops.rms_norm(x, std::vector<float>(width, 1), norm_epsilon_);
  }
  // Norms each residual stream by itself, with zero-centred weights of its own.
  Value norm_streams(const WeightScope& w, Value streams);
  Value linear(const WeightScope& w, int outputs, Value x, bool bias = false);
  // Returns x * sigmoid(gate). The gate is as wide as x, or has one column.
  Value sigmoid_gate(Value x, Value gate);
  // Rotates each head by its token's position plus `offset`, and calls note_positions().
  Value rotate(Value x, const Rope& rope, int offset = 0);

  // The model's context is the longest that one of its rotary embeddings allows.
  void note_positions(const Rope& rope);
  void note_experts(ExpertShape shape);
  // Nothing may be recorded afterwards.
  Model finish();

 private:
  const float norm_epsilon_;
  const NormCentre norm_centre_;
  Weight embedding_;
  int max_positions_ = 0;
  ExpertShape experts_;
};

}  // namespace moesaic
