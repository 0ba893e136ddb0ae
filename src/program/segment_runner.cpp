#include "program/segment_runner.h"

#include <cstring>
#include <utility>

#include "program/device_access.h"

namespace moesaic {

SegmentRunner::SegmentRunner(std::vector<std::vector<Segment>> segments, std::vector<std::size_t> owners,
                             std::vector<Buffer> buffers, std::vector<std::unique_ptr<Executable>> devices,
                             Collectives* collectives)
    : segments_(std::move(segments)),
      owners_(std::move(owners)),
      buffers_(std::move(buffers)),
      devices_(std::move(devices)),
      collectives_(collectives) {}

BufferView SegmentRunner::view(BufferId buffer) {
  return devices_[owners_[static_cast<std::size_t>(buffer)]]->view(buffer);
}

Event SegmentRunner::launch(GraphId graph, const RowCounts& counts) {
  RowCounts current = counts;
  Event last;
  for (const Segment& segment : segments_[static_cast<std::size_t>(graph)]) {
    Executable& executable = *devices_[segment.device];
    if (devices_.size() > 1) copy_imports(segment, current);
    const Event event = executable.launch(segment.graph, current);
    if (segment.device == kMainDevice) last = event;
    if (segment.collective) collectives_->run(*segment.collective, executable, current);
  }
  return last;
}

void SegmentRunner::copy_imports(const Segment& segment, const RowCounts& counts) {
  DeviceAccess* const main = devices_[kMainDevice]->device();
  const bool to_experts = segment.device == kExpertDevice;
  for (const BufferId id : segment.imports) {
    const Buffer& buffer = buffers_[static_cast<std::size_t>(id)];
    const int rows = buffer.rows.count(counts);
    if (main == nullptr) {
      const BufferView from = view(id);
      const BufferView to = devices_[segment.device]->view(id);
      for (int row = 0; row < rows; ++row) std::memcpy(to.row(row), from.row(row), buffer.row_bytes());
    } else if (to_experts) {
      main->download(id, rows, devices_[kExpertDevice]->view(id));
    } else {
      main->upload(id, rows, devices_[kExpertDevice]->view(id));
    }
  }
  // The experts need their imports, and may overwrite rows that an earlier upload is still reading.
  if (main != nullptr && to_experts) main->synchronize();
}

}  // namespace moesaic
