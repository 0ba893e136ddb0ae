#include "server/front_end.h"

#include <sys/resource.h>

#include <ctime>

#include "core/log.h"
#include "server/api.h"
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

ServerOptions settle(ServerOptions options, const std::string& root) {
  check_server_options(options);
  if (options.served_names.empty()) options.served_names.push_back(root);
  return options;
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

FrontEnd::FrontEnd(ServerOptions options, std::string root)
    : root_(std::move(root)), options_(settle(std::move(options), root_)), server_(options_) {
  raise_descriptor_limit();
}

void FrontEnd::serve(ServedModel& model) {
  const std::string& name = options_.served_names.front();
  Metrics metrics(model, name);
  Api api(model, options_, {.names = options_.served_names, .root = root_, .created = std::time(nullptr)},
          metrics);
  std::optional<StatsLog> stats_log;
  if (options_.log_stats) stats_log.emplace(metrics, model.engine(), options_.log_stats_interval);

  if (!GrammarCompiler::available()) {
    log::warning("This build has no XGrammar: structured output and required or named tools get a 400");
  }
  server_.listen();
  log::info("Serving {:?} on {}", name, server_.url());
  log::info("Application startup complete.");
  server_.run([&](HttpRequest request, const std::shared_ptr<HttpResponder>& responder) {
    api.handle(std::move(request), responder);
  });
}

}  // namespace moesaic
