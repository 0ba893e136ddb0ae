#pragma once

#include "layers/feed_forward.h"

// These functions take a layer's routed experts from a checkpoint. With E experts of width M and the hidden
// size H, a pair of stacks is [E, 2M, H] and [E, H, M], or else both are transposed.
namespace moesaic {

// Reads each expert's `w.{e}.gate_proj`, `up_proj` and `down_proj`, which Mixtral calls `w1`, `w3` and `w2`;
// or the stacks `w.gate_up_proj` and `w.down_proj`.
ExpertWeights load_experts(const ModelBuilder& m, const WeightScope& w, const ExpertsConfig& config);

// Reads the same, but every projection has a bias, and the rows of gate and up alternate in a stack.
ExpertWeights load_gpt_oss_experts(const ModelBuilder& m, const WeightScope& w, const ExpertsConfig& config);

// Reads a pair of stacks of any name. Each expert's gate comes before its up projection.
ExpertWeights load_stacked_experts(const ModelBuilder& m, const WeightScope& gate_up, const WeightScope& down,
                                   const ExpertsConfig& config);

}  // namespace moesaic
