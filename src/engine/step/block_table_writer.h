#pragma once

#include <span>

#include "core/memory/allocation.h"
#include "program/backend.h"
#include "program/kv_block.h"

namespace moesaic {

// A BlockTableWriter is the only writer of one block table of an executable. It keeps a copy of the table, so
// that only the entries that change are sent to a device.
class BlockTableWriter {
 public:
  BlockTableWriter() = default;
  BlockTableWriter(BufferId table, int rows, int width);

  // Makes the row start with `blocks`. Its later entries stay as they are.
  void write(Executable& executable, int row, std::span<const KvBlockId> blocks);

 private:
  BufferId table_{};
  std::size_t width_ = 0;
  MappedBuffer copy_;  // zero at first, as the table is
};

}  // namespace moesaic
