#include "cli/commands/download.h"

#include "cli/standard_streams.h"

namespace moesaic {

void DownloadCommand::run() {
  std::optional<OutputWatch> watch(std::in_place);
  const std::filesystem::path folder = source_.folder();
  watch.reset();
  print_output("{}\n", folder.string());
}

}  // namespace moesaic
