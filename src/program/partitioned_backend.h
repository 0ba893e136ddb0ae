#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "program/backend.h"
#include "program/segment_runner.h"

namespace moesaic {

// A PartitionedBackend holds all that one rank computes with: a main back end, perhaps a second for the
// routed experts, and the collectives. It partitions a program, has each back end compile its own segments,
// and loads the result as a SegmentRunner. A program with nothing to cut goes to the main back end as it is.
class PartitionedBackend final : public Backend {
 public:
  // `experts` may be null. Otherwise it must compute in host memory.
  PartitionedBackend(std::unique_ptr<Backend> main, std::unique_ptr<Backend> experts);

  // A program that has collectives can be compiled without them, but they must be set before it is loaded.
  void set_collectives(std::unique_ptr<Collectives> collectives) { collectives_ = std::move(collectives); }

  std::string name() const override;
  // If the program is cut, the result shows its graphs as they were recorded, over the compiled buffers.
  CompiledProgram compile(Program program, const RowCounts& capacity, const CompileOptions& options) override;
  bool rounds_attention() const override { return backends_[kMainDevice]->rounds_attention(); }
  ThreadPool* thread_pool() override { return backends_.back()->thread_pool(); }
  Profiler* profiler() override { return backends_[kMainDevice]->profiler(); }

 private:
  std::vector<std::unique_ptr<Backend>> backends_;  // by device
  std::unique_ptr<Collectives> collectives_;
};

}  // namespace moesaic
