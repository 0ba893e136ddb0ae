#include <memory>
#include <optional>

#include "cli/command.h"
#include "cli/standard_streams.h"
#include "flags/tables/model_source.h"

namespace moesaic {
namespace {

class DownloadCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override { return {source_.location_flags()}; }
  void run() override;

 private:
  ModelSource source_;
};

void DownloadCommand::run() {
  std::optional<OutputWatch> watch(std::in_place);
  const std::filesystem::path folder = source_.download();
  watch.reset();
  print_output("{}\n", folder.string());
}

}  // namespace

std::unique_ptr<Command> make_download_command() { return std::make_unique<DownloadCommand>(); }

}  // namespace moesaic
