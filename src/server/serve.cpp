#include "server/serve.h"

#include <sys/resource.h>

#include <csignal>
#include <ctime>

#include "core/log.h"
#include "server/api.h"
#include "server/http_server.h"
#include "server/stats_log.h"
#include "server/tls.h"
#include "text/parsers/parser_names.h"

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

void check_server_options(const ServerOptions& options) {
  if (options.reasoning_parser) check_reasoning_parser(*options.reasoning_parser);
  if (options.tool_call_parser) check_tool_parser(*options.tool_call_parser);
  if (options.enable_auto_tool_choice && !options.tool_call_parser) {
    fail("--enable-auto-tool-choice needs --tool-call-parser");
  }
  read_default_template_arguments(options);
  TlsContext::load(options.tls);
}

void serve(ServerOptions options, const std::string& root, const std::function<ServedModel()>& load_model) {
  check_server_options(options);
  if (options.served_names.empty()) options.served_names.push_back(root);
  raise_descriptor_limit();
  std::signal(SIGPIPE, SIG_IGN);  // the server outlives whatever reads its log

  HttpServer server(options);
  ServedModel model = load_model();
  Metrics metrics(model, options.served_names.front());
  Api api(model, options, {.names = options.served_names, .root = root, .created = std::time(nullptr)},
          metrics);
  std::optional<StatsLog> stats_log;
  if (options.log_stats) stats_log.emplace(metrics, model.engine(), options.log_stats_interval);

  server.listen();
  log::info("Serving {:?} on {}", options.served_names.front(), server.url());
  log::info("Application startup complete.");
  server.run([&](HttpRequest request, const std::shared_ptr<HttpResponder>& responder) {
    api.handle(std::move(request), responder);
  });
}

}  // namespace moesaic
