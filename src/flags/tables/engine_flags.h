#pragma once

#include "engine/options.h"
#include "flags/parser/flag.h"

namespace moesaic {

// The flags of every command that runs the engine. They write into `options`.
FlagGroup engine_flags(EngineOptions& options);

}  // namespace moesaic
