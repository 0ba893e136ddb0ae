#include "cli/serve_command.h"

#include <sys/resource.h>

#include <csignal>
#include <ctime>

#include "cli/engine_flags.h"
#include "cli/flag_values.h"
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

}  // namespace

std::vector<FlagGroup> ServeSettings::flags() {
  using Text = const std::string&;
  FlagGroup server{
      "Server",
      {
          {"--host", "ADDRESS", fmt::format("Where to listen (default: {}, every interface)", host),
           [this](Text text) { host = text; }},
          {"--port", "N", fmt::format("0 picks a free port (default: {})", port),
           [this](Text text) { port = parse_integer(text, 0, 65535); }},
          {"--served-model-name", "NAME",
           "Names that requests may use; replies carry the first (default: MODEL)",
           [this](Text text) { served_names.push_back(text); }, true},
      }};
  return {source.flags(), std::move(server), engine_flags(engine_options)};
}

void ServeCommand::run() {
  auto& [source, engine_options, host, port, served_names] = settings_;
  if (served_names.empty()) served_names.push_back(source.name());
  raise_descriptor_limit();
  std::signal(SIGPIPE, SIG_IGN);  // the server outlives whatever reads its log

  HttpServer server(host, port);  // before the weights, so that a busy port is reported at once
  ServedModel model = source.load(engine_options);
  Api api(model, {.names = served_names, .root = source.name(), .created = std::time(nullptr)});

  server.listen();
  log::info("Serving {:?} on {}", served_names.front(), server.url());
  log::info("Application startup complete.");
  server.run([&](HttpRequest request, const std::shared_ptr<HttpResponder>& responder) {
    api.handle(std::move(request), responder);
  });
  log::info("Shutting down");
}

}  // namespace moesaic
