#pragma once

#include "program/backend.h"

namespace moesaic::cuda {

// Runs the passes that a GPU wants, with `activations` as the type of the rows that the model left open.
void run_passes(Program& program, FloatType activations, const CompileOptions& options);

}  // namespace moesaic::cuda
