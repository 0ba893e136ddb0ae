#pragma once

#include <memory>
#include <span>

#include "backend/device.h"
#include "engine/options.h"
#include "engine/startup/affinity.h"
#include "program/partitioned_backend.h"

namespace moesaic {

// Returns the registry, which has every value of --device. The first is the host.
std::span<const Device* const> devices();
// Throws an Error if the options name no device of the registry.
const Device& device_of(const EngineOptions& options);

// Returns whether --cpu-moe is given, and means something on the device.
bool offloads_experts(const EngineOptions& options);

// Returns the number of threads that the options ask for, or else one for each core.
int thread_count(const EngineOptions& options);

// Makes one rank's back ends. Throws an Error that names the flag if this build or this machine cannot give
// what the options ask for.
std::unique_ptr<PartitionedBackend> make_backend(const EngineOptions& options,
                                                 const RankAffinity& affinity = {});
// Makes the link of a rank that has others beside it. It is null if the device has none, or if collectives
// must cross between nodes encrypted.
std::unique_ptr<comm::DeviceLink> make_link(const EngineOptions& options, const RankAffinity& affinity);
// Warns of the flags that mean nothing on the chosen device.
void report_device_flags(const EngineOptions& options);

}  // namespace moesaic
