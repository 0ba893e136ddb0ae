#pragma once

#include <memory>

#include "comm/device_link.h"
#include "engine/options.h"
#include "engine/startup/affinity.h"
#include "program/backend.h"

namespace moesaic {

// The threads that the options ask for, or else one for each core.
int thread_count(const EngineOptions& options);
// The GPUs that the options let ranks use: none on the CPU, or without a driver.
int gpu_count(const EngineOptions& options);

// Throws an Error that names the flag if this build or this machine cannot give what the options ask for.
std::unique_ptr<Backend> make_backend(const EngineOptions& options, const RankAffinity& affinity = {});
// For a rank that has others beside it. Null on the CPU, and if collectives must cross between nodes
// encrypted.
std::unique_ptr<comm::DeviceLink> make_link(const EngineOptions& options, const RankAffinity& affinity);
// Warns of the flags that mean nothing on the chosen device.
void report_device_flags(const EngineOptions& options);

}  // namespace moesaic
