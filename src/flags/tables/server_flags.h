#pragma once

#include <vector>

#include "engine/options.h"
#include "flags/parser/flag.h"
#include "server/options.h"

namespace moesaic {

// In the library, the flags about the port and its requests are reported as having no effect.
enum class Serving { Http, Library };

// Returns the front end's flags, and the variables that go with them. They write into `options`.
std::vector<FlagGroup> server_flags(ServerOptions& options, EngineOptions& engine,
                                    Serving serving = Serving::Http);

}  // namespace moesaic
