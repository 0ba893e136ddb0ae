#pragma once

#include "program/program.h"

// Rewrites of a program. None changes a bit of its results.
namespace moesaic {

// Replaces the gate and up matmuls of each SwiGLU, the SwiGLU itself, and the quantization of its result
// with one GatedMatmul.
void fuse_gated_matmuls(Program& program);

// If the list ends by gathering the rows that are wanted, moves that gather up to where the last keys and
// values have been computed. The rest of the last layer then runs on the wanted rows alone.
void skip_unread_rows(Program& program, GraphId graph);

}  // namespace moesaic
