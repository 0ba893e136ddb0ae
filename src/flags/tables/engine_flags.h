#pragma once

#include <optional>
#include <vector>

#include "engine/options.h"
#include "flags/parser/flag.h"

namespace moesaic {

// Returns the flags of every command that runs the engine. They write into `options`.
FlagGroup engine_flags(EngineOptions& options);

// These flags choose the types of the caches. They are among the engine's flags.
std::vector<Flag> cache_type_flags(EngineOptions& options);

// These flags say how one replica is cut into ranks. They are among the engine's flags.
std::vector<Flag> sharding_flags(ParallelOptions& options);
// These flags say which replicas are this node's, and how it meets the others.
FlagGroup parallel_flags(ParallelOptions& options);

// Returns --speculation, and --speculative-config with its shorthands. If none is given, or the method is
// one that is not built, `speculation` stays as it is.
FlagGroup speculation_flags(std::optional<SpeculationOptions>& speculation);

}  // namespace moesaic
