#pragma once

#include <vector>

#include "engine/options.h"
#include "flags/parser/flag.h"
#include "server/options.h"

namespace moesaic {

// The front end's flags, and the variables that go with them. They write into `options`.
std::vector<FlagGroup> server_flags(ServerOptions& options, EngineOptions& engine);

}  // namespace moesaic
