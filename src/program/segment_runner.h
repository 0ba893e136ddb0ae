#pragma once

#include <memory>
#include <vector>

#include "program/backend.h"
#include "program/passes/partition.h"

namespace moesaic {

// Collectives runs one rank's part in the collectives of a program. comm/collectives.h implements it.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // Runs the op on the executable's buffers, after its launches so far. It returns only if the other ranks
  // run the same op, and may count new rows for the later segments.
  virtual void run(const Op& collective, Executable& executable, RowCounts& counts) = 0;
};

// A SegmentRunner runs a partitioned program as if it were whole: it launches each segment on its device, and
// does the copies and collectives in between. The experts' device must compute in host memory.
class SegmentRunner final : public Executable {
 public:
  // `collectives` may be null if no segment has one.
  SegmentRunner(std::vector<std::vector<Segment>> segments, std::vector<std::size_t> owners,
                std::vector<Buffer> buffers, std::vector<std::unique_ptr<Executable>> devices,
                Collectives* collectives);

  BufferView view(BufferId buffer) override;
  void patch(BufferId input, int row, int first_column, std::span<const std::int32_t> values) override {
    devices_[kMainDevice]->patch(input, row, first_column, values);
  }
  void feed_back(BufferId input, int row, BufferId result, int result_row) override {
    devices_[kMainDevice]->feed_back(input, row, result, result_row);
  }
  // Returns once the last collective has run and the last segment has been launched.
  Event launch(GraphId graph, const RowCounts& counts) override;
  // The runner's caller sees no graph breaks, and so needs no access.
  DeviceAccess* device() override { return nullptr; }

 private:
  void copy_imports(const Segment& segment, const RowCounts& counts);

  const std::vector<std::vector<Segment>> segments_;
  const std::vector<std::size_t> owners_;
  const std::vector<Buffer> buffers_;
  const std::vector<std::unique_ptr<Executable>> devices_;
  Collectives* const collectives_;
};

}  // namespace moesaic
