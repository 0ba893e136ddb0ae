#pragma once

#include <vector>

#include "program/builder.h"

namespace moesaic {

// The buffers through which a step talks to a model's program. The inputs are i32 unless marked.
struct ModelPorts {
  // The trunk takes tokens to hidden states, and keeps those of `output_rows`.
  ListId trunk{};
  Value tokens{};
  Placement placement{};
  Value output_rows{};

  // The head takes some of those states, `head_rows`, to sampled tokens.
  ListId head{};
  Value head_rows{};
  SampleInputs sampling{};
  Value logits{};   // f32, of the whole vocabulary
  Value sampled{};  // SampledToken
};

struct Model {
  Program program;
  ModelPorts ports;
  int vocabulary_size = 0;
  int max_positions = 0;
  FloatType half_type = FloatType::Bf16;  // of the KV cache, and of experts' outputs
};

}  // namespace moesaic
