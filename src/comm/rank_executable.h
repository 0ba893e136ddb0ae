#pragma once

#include <memory>

#include "comm/communicator.h"
#include "comm/device_link.h"
#include "program/backend.h"

namespace moesaic::comm {

// The plan with each list cut at its collectives, and without them: what a back end sees of a rank's plan.
Plan without_collectives(Plan plan);
// The most that a DeviceLink has to pack and unpack in one of the plan's collectives.
std::size_t staging_bytes(const Plan& plan);

// Binds one rank's plan. A replay runs the pieces of a list on the back end, and the collectives between
// them. It returns only if the other ranks replay the same list, and throws an Error once the communicator
// has aborted. Either all ranks of the deployment bring a link, and then they wait for each other here, or
// none.
std::unique_ptr<Executable> bind_rank(Backend& backend, Plan plan, WeightLayout layout,
                                      Communicator& communicator, int rank,
                                      std::unique_ptr<DeviceLink> link = nullptr);

}  // namespace moesaic::comm
