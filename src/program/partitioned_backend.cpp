#include "program/partitioned_backend.h"

#include <algorithm>
#include <functional>
#include <ranges>

namespace moesaic {

PartitionedBackend::PartitionedBackend(std::unique_ptr<Backend> main, std::unique_ptr<Backend> experts) {
  backends_.push_back(std::move(main));
  if (experts) backends_.push_back(std::move(experts));
}

std::string PartitionedBackend::name() const {
  const std::string main = backends_[kMainDevice]->name();
  return backends_.size() == 1 ? main : main + " and, for the experts, " + backends_[kExpertDevice]->name();
}

CompiledProgram PartitionedBackend::compile(Program program, const RowCounts& capacity,
                                            const CompileOptions& options) {
  const bool offload_experts = backends_.size() > 1;
  if (!offload_experts && std::ranges::none_of(program.graphs | std::views::join, is_collective))
    return backends_[kMainDevice]->compile(std::move(program), capacity, options);

  Partition parts = partition(program, offload_experts);
  CompiledProgram whole{.program = std::move(program), .fused = true};
  std::vector<std::function<std::unique_ptr<Executable>()>> loaders;
  for (std::size_t device = 0; device < backends_.size(); ++device) {
    CompiledProgram part = backends_[device]->compile(std::move(parts.programs[device]), capacity, options);
    for (std::size_t index = 0; index < parts.owners.size(); ++index) {
      if (parts.owners[index] == device) whole.program.buffers[index] = part.program.buffers[index];
    }
    whole.fused &= part.fused;
    whole.buffer_bytes += part.buffer_bytes;
    if (part.device_memory) whole.device_memory = part.device_memory;
    loaders.push_back(std::move(part.load));
  }
  whole.load = [this, loaders = std::move(loaders), segments = std::move(parts.segments),
                owners = std::move(parts.owners), buffers = whole.program.buffers]() mutable {
    std::vector<std::unique_ptr<Executable>> devices;
    for (const auto& load : loaders) devices.push_back(load());
    return std::make_unique<SegmentRunner>(std::move(segments), std::move(owners), std::move(buffers),
                                           std::move(devices), collectives_.get());
  };
  return whole;
}

}  // namespace moesaic
