#include "program/backend.h"

#include <cstring>

#include "core/error.h"

namespace moesaic {

void Executable::copy_out(BufferId buffer, int rows, BufferView to) {
  std::memcpy(to.data, view(buffer).data, rows * to.stride);
}

void Executable::copy_in(BufferId buffer, int rows, BufferView from) {
  std::memcpy(view(buffer).data, from.data, rows * from.stride);
}

BufferView Executable::read_on_device(BufferId /*buffer*/, int /*rows*/) {
  fail("this back end has no device");
}

BufferView Executable::write_on_device(BufferId buffer, int rows) {
  return Executable::read_on_device(buffer, rows);
}

void Executable::share_out(std::size_t count, const std::function<void(std::size_t)>& body) {
  for (std::size_t index = 0; index < count; ++index) body(index);
}

}  // namespace moesaic
