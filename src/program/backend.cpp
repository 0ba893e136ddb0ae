#include "program/backend.h"

#include <cstring>

namespace moesaic {

void Executable::copy_out(BufferId buffer, int rows, BufferView to) {
  std::memcpy(to.data, view(buffer).data, rows * to.stride);
}

void Executable::copy_in(BufferId buffer, int rows, BufferView from) {
  std::memcpy(view(buffer).data, from.data, rows * from.stride);
}

}  // namespace moesaic
