#pragma once

#include <functional>
#include <string>

#include "server/options.h"
#include "server/served_model.h"

namespace moesaic {

// Throws an Error that names the flag at fault. Reads the TLS files, and opens no port.
void check_server_options(const ServerOptions& options);

// Checks the options and claims the port, and only then loads the model. Serves it until SIGINT or SIGTERM.
// `root` is MODEL as it was typed.
void serve(ServerOptions options, const std::string& root, const std::function<ServedModel()>& load_model);

}  // namespace moesaic
