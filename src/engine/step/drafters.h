#pragma once

#include <memory>

#include "engine/step/model_runner.h"
#include "sched/drafter.h"

namespace moesaic {

// The drafter that the options ask for, or null. The runner must have been made with the same options, and
// outlive it.
std::unique_ptr<Drafter> make_drafter(ModelRunner& runner, const EngineOptions& options);

}  // namespace moesaic
