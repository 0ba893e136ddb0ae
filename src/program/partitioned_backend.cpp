#include "program/partitioned_backend.h"

#include <algorithm>
#include <ranges>

namespace moesaic {

std::string PartitionedBackend::name() const {
  return hosts_.empty() ? main_->name()
                        : main_->name() + " and, for the experts, " + hosts_.front().backend->name();
}

CompiledProgram PartitionedBackend::compile(Program program, const RowCounts& capacity,
                                            const CompileOptions& options) {
  if (hosts_.empty() && std::ranges::none_of(program.graphs | std::views::join, is_cut))
    return main_->compile(std::move(program), capacity, options);

  Program marked = program;
  CompileOptions main_options = options;
  std::shared_ptr<OffloadPlan> offload;
  if (!hosts_.empty()) {
    offload = std::make_shared<OffloadPlan>(marked, capacity, options, hosts_, placement);
    main_options.absent_weights = offload->absent_weights();
    if (offload->layers.empty()) offload = nullptr;
  }
  Partition parts = partition(std::move(marked));
  CompiledProgram whole = main_->compile(std::move(parts.program), capacity, main_options);
  whole.program.graphs = std::move(program.graphs);
  if (offload) {
    offload->device_buffers = whole.program.buffers;
    whole.buffer_bytes += offload->hosts.buffer_bytes;
  }
  whole.load = [this, load = std::move(whole.load), segments = std::move(parts.segments), offload]() mutable {
    std::unique_ptr<Executable> main = load();
    auto experts = offload ? std::make_unique<ExpertOffload>(std::move(*offload), *main->device()) : nullptr;
    return std::make_unique<SegmentRunner>(std::move(segments), std::move(main), collectives_.get(),
                                           std::move(experts));
  };
  return whole;
}

}  // namespace moesaic
