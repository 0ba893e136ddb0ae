#pragma once

#include <functional>
#include <span>
#include <vector>

#include "program/ops.h"

namespace moesaic::reference {

// A recurrence is a recurrent op's work on one token.
struct Recurrence {
  std::size_t state_size;   // in floats
  std::size_t logged_size;  // how many of a token's first inputs can change the state
  int log_tokens;
  // Advances the state by a token's inputs, and returns its result.
  std::function<std::vector<float>(std::span<float> state, std::span<const float> inputs)> step;
};

// Both refer to the op. The delta rule's inputs are a row of `a`, a row of `b`, and a row of `qkv` with its
// queries moved to the end.
Recurrence recurrence_of(const op::CausalConv& op);
Recurrence recurrence_of(const op::DeltaRule& op);

// Carries out an update, and returns the result of each of its rows. A slot holds the state and then the
// logs.
std::vector<std::vector<float>> run_update(const Recurrence& recurrence, const StateUpdate& update,
                                           const std::vector<std::vector<float>>& rows, BufferView slots);

}  // namespace moesaic::reference
