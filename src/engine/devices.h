#pragma once

#include <memory>

#include "engine/options.h"
#include "program/backend.h"

namespace moesaic {

// The threads that the options ask for, or else one for each core.
int thread_count(const EngineOptions& options);

// Throws an Error that names the flag if this build or this machine cannot give what the options ask for.
std::unique_ptr<Backend> make_backend(const EngineOptions& options);

}  // namespace moesaic
