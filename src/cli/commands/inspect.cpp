#include <future>
#include <memory>
#include <optional>

#include "cli/command.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "flags/tables/serve_settings.h"
#include "server/front_end.h"
#include "tools/inspect/preflight.h"
#include "tools/inspect/report.h"

namespace moesaic {
namespace {

std::vector<std::string> find_text_faults(const std::filesystem::path& folder,
                                          const std::optional<std::string>& chat_template) {
  std::vector<std::string> found;
  const Diagnostics diagnostics(found);
  diagnostics.attempt([&] { Tokenizer::load(folder); });
  diagnostics.attempt([&] { chat::load_template(folder, chat_template); });
  return found;
}

Preflight inspect(const std::filesystem::path& folder, const ServeSettings& settings) {
  // A large vocabulary takes about as long to read as a large model's headers.
  auto text_faults = std::async(std::launch::async, find_text_faults,
                                settings.source.tokenizer_folder(folder), settings.source.chat_template());
  Preflight preflight = run_preflight(folder, settings.engine_options);
  if (preflight.forecast) Diagnostics(preflight.faults).attempt([&] { settings.check_sharding(folder); });
  for (std::string& fault : text_faults.get()) preflight.faults.push_back(std::move(fault));
  return preflight;
}

class InspectCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  ServeSettings settings_;
  bool json_ = false;
};

std::vector<FlagGroup> InspectCommand::flags() {
  std::vector<FlagGroup> groups = settings_.flags();
  groups.push_back({"Output", {{"--json", "", "Print JSON", [this](const std::string&) { json_ = true; }}}});
  return groups;
}

void InspectCommand::run() {
  check_output();
  settings_.source.forbid_downloads();
  Preflight preflight;
  Diagnostics(preflight.faults).attempt([&] { preflight = inspect(settings_.source.folder(), settings_); });
  Diagnostics(preflight.faults).attempt([&] { check_server_options(settings_.server_options); });
  print_output("{}\n", json_ ? to_json(preflight) : to_text(preflight));
  if (const std::size_t count = preflight.faults.size(); count > 0) {
    fail("{} fault{} would stop start-up", count, count == 1 ? "" : "s");
  }
}

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace moesaic
