#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "program/backend.h"
#include "program/segment_runner.h"

namespace moesaic {

// A PartitionedBackend holds all that one rank computes with: a main back end, the collectives, and with
// --cpu-moe the host's back ends for the routed experts. It partitions a program, has the main back end
// compile the segments, and loads the result as a SegmentRunner. A program with nothing to cut goes to the
// main back end as it is.
class PartitionedBackend final : public Backend {
 public:
  // If there are hosts, the main back end must have its own memory.
  explicit PartitionedBackend(std::unique_ptr<Backend> main, std::vector<ExpertHost> hosts = {})
      : main_(std::move(main)), hosts_(std::move(hosts)) {}

  // A program that has collectives can be compiled without them, but they must be set before it is loaded.
  void set_collectives(std::unique_ptr<Collectives> collectives) { collectives_ = std::move(collectives); }

  // The placement applies to the programs that are compiled later. At first, the host has all experts.
  ExpertPlacement placement;

  std::string name() const override;
  // If the program is cut, the result shows its graphs as they were recorded, over the compiled buffers.
  CompiledProgram compile(Program program, const RowCounts& capacity, const CompileOptions& options) override;
  FloatType activation_type() const override { return main_->activation_type(); }
  bool rounds_attention() const override { return main_->rounds_attention(); }
  double fp8_sum_error() const override { return main_->fp8_sum_error(); }
  ThreadPool* thread_pool() override {
    return (hosts_.empty() ? main_ : hosts_.front().backend)->thread_pool();
  }
  Profiler* profiler() override { return main_->profiler(); }

 private:
  std::unique_ptr<Backend> main_;
  std::vector<ExpertHost> hosts_;
  std::unique_ptr<Collectives> collectives_;
};

}  // namespace moesaic
