#include "cli/serve_command.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <ctime>

#include "checkpoint/config.h"
#include "cli/engine_flags.h"
#include "cli/server_flags.h"
#include "cli/unused_flags.h"
#include "core/log.h"
#include "server/api.h"
#include "server/http_server.h"

namespace moesaic {
namespace {

// The usual soft limit of 1024 descriptors is less than one client's connection pool needs.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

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
  auto& [source, engine_options, options, parallel] = settings_;
  if (options.served_names.empty()) options.served_names.push_back(source.name());
  raise_descriptor_limit();
  std::signal(SIGPIPE, SIG_IGN);  // the server outlives whatever reads its log

  if (parallel.headless) {
    settings_.check_sharding(source.folder());
    parallel.report();
    idle_until_signalled();
    return;
  }

  HttpServer server(options.host,
                    options.port);  // before the weights, so that a busy port is reported at once
  const std::filesystem::path folder = source.folder();
  settings_.check_sharding(folder);
  ServedModel model = source.load(folder, engine_options);
  parallel.report();
  report_variables_without_effect();
  Api api(model, {.names = options.served_names, .root = source.name(), .created = std::time(nullptr)});

  server.listen();
  log::info("Serving {:?} on {}", options.served_names.front(), server.url());
  log::info("Application startup complete.");
  server.run([&](HttpRequest request, const std::shared_ptr<HttpResponder>& responder) {
    api.handle(std::move(request), responder);
  });
  log::info("Shutting down");
}

}  // namespace moesaic
