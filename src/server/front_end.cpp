#include "server/front_end.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>

#include "core/log.h"
#include "core/machine.h"
#include "generate/generator.h"
#include "server/api.h"
#include "server/http/tls.h"
#include "server/metrics/stats_log.h"

namespace moesaic {
namespace {

// The usual soft limit of 1024 descriptors is less than one client's connection pool needs.
void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// By default glibc learns to keep freed blocks of up to 32 MiB in the arena of each thread, where the memory
// budget cannot give them to another request.
void return_large_blocks_to_the_system() {
  constexpr int kLargeBlockBytes = 1 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargeBlockBytes);
  mallopt(M_TRIM_THRESHOLD, 4 * kLargeBlockBytes);
}

std::size_t request_memory_of(const ServerOptions& options) {
  return options.request_memory_bytes.value_or(request_memory_bytes(this_machine().memory_bytes));
}

HttpLimits limits_for(const ServerOptions& options) {
  // A connection's buffers are outside the budget, so their number is bounded in proportion to it.
  constexpr std::size_t kBudgetPerConnection = 128 << 10;
  constexpr std::size_t kMinConnections = 2048;
  HttpLimits limits{.request_memory_bytes = request_memory_of(options)};
  limits.silence = options.sse_keep_alive_interval;
  limits.connections =
      std::clamp(limits.request_memory_bytes / kBudgetPerConnection, kMinConnections, limits.connections);
  return limits;
}

ServerOptions checked_options(ServerOptions options, const std::string& root) {
  check_server_options(options);
  if (options.served_names.empty()) options.served_names.push_back(root);
  if (!options.responses_store_bytes)
    options.responses_store_bytes = responses_store_bytes(request_memory_of(options));
  return options;
}

}  // namespace

void check_server_options(const ServerOptions& options, const Diagnostics& diagnostics) {
  check_generator_options(options.generator, diagnostics);
  diagnostics.attempt([&] { TlsContext::load(options.tls); });
}

FrontEnd::FrontEnd(ServerOptions options, std::string root)
    : root_(std::move(root)),
      options_(checked_options(std::move(options), root_)),
      server_(options_, limits_for(options_)) {
  raise_descriptor_limit();
}

void FrontEnd::serve(TextModel& model) {
  const std::string& name = options_.served_names.front();
  Metrics metrics(model, name);
  Generator generator(model, options_.generator, &metrics);
  Api api(generator, options_,
          {.names = options_.served_names,
           .root = root_,
           .created = std::time(nullptr),
           .max_model_len = model.info().max_model_len},
          metrics);
  std::optional<StatsLog> stats_log;
  if (options_.log_stats) stats_log.emplace(metrics, model.engine(), options_.log_stats_interval);

  if (!GrammarCompiler::available()) {
    log::warning("This build has no XGrammar: structured output and required or named tools get a 400");
  }
  return_large_blocks_to_the_system();
  server_.listen();
  log::info("Serving {:?} on {}", name, server_.url());
  if (options_.api_keys.empty() && !options_.host)
    log::info("There is no --api-key, so only this machine can connect; --host 0.0.0.0 lets others in");
  log::info("Application startup complete.");
  server_.run(api.handler());
}

}  // namespace moesaic
