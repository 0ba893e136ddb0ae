#include "cli/download_command.h"

#include <fmt/core.h>

namespace moesaic {

void DownloadCommand::run() { fmt::print("{}\n", source_.folder().string()); }

}  // namespace moesaic
