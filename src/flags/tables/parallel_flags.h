#pragma once

#include "engine/options.h"
#include "flags/parser/flag.h"

namespace moesaic {

// How one replica is cut into ranks. These are among the engine's flags.
std::vector<Flag> sharding_flags(ParallelOptions& options);
// Which replicas are this node's, and how it meets the others.
FlagGroup parallel_flags(ParallelOptions& options);

}  // namespace moesaic
