#include "cli/serve_command.h"

#include <algorithm>
#include <csignal>

#include "checkpoint/config.h"
#include "cli/engine_flags.h"
#include "cli/server_flags.h"
#include "cli/unused_flags.h"
#include "core/log.h"
#include "server/serve.h"

namespace moesaic {
namespace {

// A supervisor would take a node that exits for a failed one, and restart the whole deployment.
void idle_until_signalled() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  log::info("Idle until SIGTERM or SIGINT");
  int caught = 0;
  sigwait(&signals, &caught);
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
  const ModelSource& source = settings_.source;
  const std::string& name = source.name();
  if (settings_.parallel.headless) {
    settings_.check_sharding(source.folder());
    settings_.parallel.report();
    idle_until_signalled();
    return;
  }

  serve(settings_.server_options, name, [&] {
    const std::filesystem::path folder = source.folder();
    settings_.check_sharding(folder);
    settings_.parallel.report();
    report_variables_without_effect();
    return source.load(folder, settings_.engine_options);
  });
}

}  // namespace moesaic
