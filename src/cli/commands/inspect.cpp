#include <future>
#include <memory>
#include <optional>

#include "checkpoint/hub/preview.h"
#include "cli/command.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/log_capture.h"
#include "flags/tables/serve_settings.h"
#include "server/front_end.h"
#include "text/parsers/parser_names.h"
#include "tools/inspect/preflight.h"
#include "tools/inspect/report.h"

namespace moesaic {
namespace {

void name_model_in(std::vector<std::string>& faults, const FoundModel& model) {
  if (!model.preview) return;
  for (std::string& fault : faults) fault = model.preview->with_model_id(std::move(fault));
}

// Returns the faults of the tokenizer and the chat template, which `model` has unless a flag names others.
std::vector<std::string> find_text_faults(const FoundModel& model, const ModelSource& source) {
  std::vector<std::string> found;
  const Diagnostics diagnostics(found);
  diagnostics.attempt([&] {
    const FoundModel text = source.find_or_preview_tokenizer().value_or(model);
    if (!std::filesystem::is_regular_file(model.folder) || source.has_other_tokenizer())
      diagnostics.attempt([&] { Tokenizer::load(text.folder); });
    diagnostics.attempt([&] { chat::load_template(text.folder, source.chat_template()); });
    name_model_in(found, text);
  });
  return found;
}

Preflight inspect_model(const ServeSettings& settings) {
  const ModelSource& source = settings.source;
  const std::optional<std::filesystem::path> config = find_lone_config(source.name());
  const FoundModel model = config ? FoundModel{*config} : source.find_or_preview();
  const Evidence stored = model.preview ? Evidence::Headers : Evidence::Files;

  // A large vocabulary takes about as long to read as a large model's headers.
  auto text_faults = std::async(std::launch::async, [&] { return find_text_faults(model, source); });
  Preflight preflight =
      run_preflight(model.folder, settings.engine_options, config ? Evidence::Config : stored);
  Diagnostics(preflight.faults).attempt([&] { settings.check_sharding(model.folder); });
  for (std::string& fault : text_faults.get()) preflight.faults.push_back(std::move(fault));
  name_model_in(preflight.faults, model);
  if (model.preview) preflight.download_bytes = model.preview->remote_bytes();
  if (config && !source.has_other_tokenizer())
    preflight.unchecked.emplace_back("the tokenizer and its chat template");
  return preflight;
}

Preflight inspect(const ServeSettings& settings) {
  Preflight preflight;
  Diagnostics(preflight.faults).attempt([&] { preflight = inspect_model(settings); });
  const Diagnostics diagnostics(preflight.faults);
  diagnostics.attempt([&] { check_server_options(settings.server_options); });
  // That check stops at the reasoning parser's fault.
  if (const auto& parser = settings.server_options.generator.tool_call_parser)
    diagnostics.attempt([&] { check_tool_parser(*parser); });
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
  std::vector<log::CapturedLine> dropped;
  const log::Capture capture(dropped);
  Preflight preflight = inspect(settings_);
  preflight.faults.insert(preflight.faults.begin(), bad.faults.begin(), bad.faults.end());
  print(preflight);
}

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace moesaic
