#include "program/passes/passes.h"

namespace moesaic {

// The builder gives an op that copies bytes or works in place the format of its input, so the two still agree
// afterwards.
void assign_types(Program& program, FloatType type) {
  for (Buffer& buffer : program.buffers) {
    if (buffer.format == RowFormat::Float) buffer.format = row_format(type);
  }
}

}  // namespace moesaic
