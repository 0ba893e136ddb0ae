#include <memory>
#include <optional>

#include "checkpoint/foreign_formats.h"
#include "checkpoint/hub/preview.h"
#include "cli/command.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/log_capture.h"
#include "flags/tables/serve_settings.h"
#include "server/front_end.h"
#include "tools/inspect/lone_config.h"
#include "tools/inspect/preflight.h"
#include "tools/inspect/report.h"

namespace moesaic {
namespace {

void name_model_in(std::vector<std::string>& faults, const FoundModel& model) {
  if (!model.preview) return;
  for (std::string& fault : faults) fault = model.preview->with_model_id(std::move(fault));
}

Preflight inspect_found(const std::filesystem::path& model, Evidence evidence,
                        const ServeSettings& settings) {
  Launch launch = settings.launch();
  FoundModel tokenizer;
  if (settings.source.has_other_tokenizer()) {
    launch.find_other_tokenizer = [&] {
      tokenizer = settings.source.find_or_preview_tokenizer();
      return tokenizer.folder;
    };
  }
  Preflight preflight = run_preflight(model, launch, evidence);
  name_model_in(preflight.faults, tokenizer);
  return preflight;
}

Preflight inspect_model(const ServeSettings& settings) {
  if (const std::optional<LoneConfig> config = LoneConfig::find(settings.source.name())) {
    Preflight preflight = inspect_found(config->file(), Evidence::Config, settings);
    for (std::string& fault : preflight.faults) fault = config->with_given_name(std::move(fault));
    preflight.checkpoint_folder = config->checkpoint_folder();
    return preflight;
  }
  const FoundModel model = settings.source.find_or_preview();
  Preflight preflight =
      inspect_found(model.folder, model.preview ? Evidence::Headers : Evidence::Files, settings);
  name_model_in(preflight.faults, model);
  if (model.preview) preflight.download_bytes = model.preview->remote_bytes();
  return preflight;
}

Preflight inspect(const ServeSettings& settings) {
  Preflight preflight;
  try {
    preflight = inspect_model(settings);
  } catch (const std::runtime_error& fault) {  // This includes the file system's errors.
    preflight.model_found = dynamic_cast<const NotACheckpoint*>(&fault) != nullptr;
    preflight.faults.emplace_back(fault.what());
  }
  check_server_options(settings.server_options, Diagnostics(preflight.faults));
  return preflight;
}

class InspectCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;
  void run_despite(const BadFlags& bad) override;

 private:
  void print(const Preflight& preflight) const {
    print_output("{}\n", json_ ? to_json(preflight) : to_text(preflight));
  }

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
  const Preflight preflight = inspect(settings_);
  print(preflight);
  if (preflight.faults.empty()) return;
  if (json_) throw Error(verdict(preflight));
  throw FailureReported();
}

void InspectCommand::run_despite(const BadFlags& bad) {
  if (!settings_.source.has_name()) return;
  if (!bad.settled) settings_.engine_options.parallel = {};
  // Warnings may come only of a flag that was left out.
  const log::Mute mute;
  Preflight preflight = inspect(settings_);
  preflight.faults.insert(preflight.faults.begin(), bad.faults.begin(), bad.faults.end());
  print(preflight);
}

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace moesaic
