#pragma once

#include <cstddef>
#include <memory>

#include "comm/communicator.h"
#include "comm/device_link.h"
#include "program/segment_runner.h"

namespace moesaic::comm {

// Returns what a DeviceLink needs for the program's collectives.
LinkMemory link_memory(const Program& program, const RowCounts& capacity, const ParallelLayout& layout);

// Returns one rank's part in the collectives of its compiled program. They throw an Error once the
// communicator has aborted. `threads`, which may be null, help with large copies. Either all ranks of the
// deployment bring a link, and then they wait for each other here, or none does.
std::unique_ptr<Collectives> make_collectives(Communicator& communicator, int rank,
                                              const CompiledProgram& compiled, const RowCounts& capacity,
                                              ThreadPool* threads, std::unique_ptr<DeviceLink> link);

}  // namespace moesaic::comm
