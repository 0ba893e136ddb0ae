#pragma once

#include <optional>

#include "cli/flag.h"
#include "engine/options.h"

namespace moesaic {

// --speculative-config and its shorthands.
FlagGroup speculation_flags(std::optional<SpeculationOptions>& speculation);

}  // namespace moesaic
