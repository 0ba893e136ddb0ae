#include "cli/serve_command.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "checkpoint/config.h"
#include "cli/engine_flags.h"
#include "cli/server_flags.h"
#include "cli/unused_flags.h"
#include "core/log.h"
#include "server/front_end.h"

namespace moesaic {
namespace {

// Until the front end takes the signals over, there is nothing to drain or to save, and a download resumes.
// Without a handler, the first process of a container would not see them at all.
void exit_when_signalled() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { _exit(0); });
}

// A supervisor would take a node that exits for a failed one, and restart the whole deployment.
[[noreturn]] void idle() {
  log::info("Idle until SIGTERM or SIGINT");
  while (true) pause();
}

}  // namespace

std::vector<FlagGroup> ServeSettings::flags() {
  std::vector<FlagGroup> groups = source.flags();
  std::ranges::move(server_flags(server_options), std::back_inserter(groups));
  groups.insert(groups.end(), {engine_flags(engine_options), parallel_flags(parallel), refused_flags(),
                               flags_without_effect()});
  return groups;
}

void ServeSettings::check_sharding(const std::filesystem::path& folder) const {
  if (parallel.tensor_parallel_size == 1) return;
  const Config config = Config::of_model(folder, engine_options.hf_overrides);
  parallel.check_query_heads(config.count("num_attention_heads"));
}

void ServeCommand::run() {
  const auto& [source, engine_options, server_options, parallel] = settings_;
  exit_when_signalled();
  if (parallel.headless) {
    settings_.check_sharding(source.folder());
    parallel.report();
    idle();
  }

  FrontEnd front_end(server_options, source.name());
  const std::filesystem::path folder = source.folder();
  settings_.check_sharding(folder);
  ServedModel model = source.load(folder, engine_options);
  parallel.report();
  report_variables_without_effect();
  front_end.serve(model);
}

}  // namespace moesaic
