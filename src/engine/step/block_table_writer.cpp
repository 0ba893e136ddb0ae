#include "engine/step/block_table_writer.h"

#include <algorithm>

namespace moesaic {

BlockTableWriter::BlockTableWriter(BufferId table, int rows, int width)
    : table_(table), width_(width), copy_(rows * width_ * sizeof(KvBlockId)) {}

void BlockTableWriter::write(Executable& executable, int row, std::span<const KvBlockId> blocks) {
  if (blocks.empty()) return;
  KvBlockId* const held = reinterpret_cast<KvBlockId*>(copy_.data()) + row * width_;
  // In decode only the last entry ever changes, and a memcmp is the quickest way to see that.
  std::size_t end = std::equal(blocks.begin(), blocks.end() - 1, held) ? blocks.size() - 1 : 0;
  while (end < blocks.size()) {
    const std::size_t first = end;
    for (; end < blocks.size() && held[end] != blocks[end]; ++end) held[end] = blocks[end];
    if (end > first)
      executable.patch(table_, row, static_cast<int>(first), blocks.subspan(first, end - first));
    ++end;
  }
}

}  // namespace moesaic
