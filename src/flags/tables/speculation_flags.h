#pragma once

#include <optional>

#include "engine/options.h"
#include "flags/parser/flag.h"

namespace moesaic {

// --speculative-config and its shorthands.
FlagGroup speculation_flags(std::optional<SpeculationOptions>& speculation);

}  // namespace moesaic
