#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cli/batch/batch_run.h"
#include "cli/command.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/startup/cache_types.h"
#include "flags/parser/flag_values.h"
#include "flags/tables/serve_settings.h"
#include "server/api.h"
#include "server/front_end.h"
#include "tools/client/url.h"

namespace moesaic {
namespace {

constexpr int kMinInflight = 1024;

std::atomic<bool> batch_interrupted = false;

// Serves /metrics and nothing else while it lives. The server takes SIGINT and SIGTERM over.
class MetricsPort {
 public:
  MetricsPort(HttpServer& server, const HttpHandler& api) : server_(server) {
    HttpHandler handler = api;
    handler.wants_body = [](HttpRequest&) { return false; };
    handler.handle = [api](HttpRequest request, const std::shared_ptr<HttpResponder>& responder) {
      if (request.path == "/metrics") return api.handle(std::move(request), responder);
      responder->send(api.refusal(request, 404, "a batch serves only /metrics"));
    };
    server.listen();
    log::info("Serving metrics on {}/metrics", server.url());
    thread_ = std::jthread([&server, handler] {
      server.run(handler);
      batch_interrupted = true;
    });
  }
  ~MetricsPort() { server_.stop(); }
  MetricsPort(const MetricsPort&) = delete;
  MetricsPort& operator=(const MetricsPort&) = delete;

 private:
  HttpServer& server_;
  std::jthread thread_;
};

class RunBatchCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override;
  void run() override;

 private:
  void adapt_server_options();
  Json settings_of_replies() const;
  void generate(BatchRun& batch, const std::filesystem::path& journal);

  ServeSettings settings_;
  std::optional<std::string> input_;
  std::optional<std::string> output_;
  std::optional<std::string> tmp_dir_;
  std::optional<int> max_inflight_;
  bool enable_metrics_ = false;
};

std::vector<FlagGroup> RunBatchCommand::flags() {
  const auto set = [](std::optional<std::string>& target) {
    return [&target](FlagText text) { target = parse_optional(text); };
  };
  FlagGroup batch{
      "Batch",
      {
          {"-i,--input-file", "PATH_OR_URL", "The requests, one on each line; - is standard input",
           set(input_)},
          {"-o,--output-file", "PATH_OR_URL",
           "Where the results go; a URL gets a PUT, and - is standard output", set(output_)},
          {"--output-tmp-dir", "PATH",
           "Where results wait until the batch is done (default: beside the output file, or else the working "
           "folder)",
           set(tmp_dir_)},
          {"--max-inflight", "N",
           fmt::format("How many requests may be open at once (default: twice what can run, and at least {})",
                       kMinInflight),
           [this](FlagText text) { max_inflight_ = parse_integer(text, 1); }},
          toggle("--enable-metrics", "Serve /metrics on --host and --port while the batch runs",
                 enable_metrics_),
          {"--url", "ADDRESS", "vLLM's older name for --host", set(settings_.server_options.host)},
      },
      [this] {
        if (!input_ || !output_) fail("--input-file and --output-file are required");
      }};
  std::vector<FlagGroup> groups = settings_.flags();
  groups.insert(groups.begin(), std::move(batch));
  return groups;
}

void RunBatchCommand::adapt_server_options() {
  if (settings_.engine_options.parallel.has_other_nodes())
    fail("--data-parallel-size: a batch runs on one node; for several, use `moesaic serve`");
  ServerOptions& options = settings_.server_options;
  check_server_options(options);
  if (options.log_level) log::set_minimum_level(*options.log_level);
  if (options.generator.max_num_queued_reqs || options.generator.max_num_queued_tokens)
    report_no_effect("A limit on queued requests or tokens", "a batch waits for room; see --max-inflight");
  if (options.served_names.empty()) options.served_names.push_back(settings_.source.name());
  options.generator.bounds_queue = false;
  options.generator.log_outcomes = false;
  settings_.engine_options.responses_store_bytes = options.responses_store_bytes = 0;
  options.shutdown_timeout = {};
  options.access_log = false;
  options.root_path.clear();
}

// Flags that only tune speed or memory are left out, so that they may change before a run resumes.
Json RunBatchCommand::settings_of_replies() const {
  const EngineOptions& engine = settings_.engine_options;
  const GeneratorOptions& generator = settings_.server_options.generator;
  const std::string& model = settings_.source.name();
  const auto cache_types = describe(engine.cache_types);
  return {
      {"model", std::filesystem::exists(model) ? std::filesystem::canonical(model).string() : model},
      {"--revision", value_or_null(settings_.source.revision())},
      {"--chat-template", text_key(settings_.source.chat_template().source.value_or(""))},
      {"--tokenizer-mode", value_or_null(settings_.source.chat_template().mode)},
      {"--quantization", value_or_null(engine.quantization)},
      {"--hf-overrides", value_or_null(engine.hf_overrides)},
      {"--dtype", value_or_null(engine.dtype)},
      {"--kv-cache-dtype", engine.kv_cache_dtype},
      {"choice of cache types", cache_types.empty() ? Json() : Json(cache_types)},
      {"--generation-config", engine.generation_config},
      {"--override-generation-config", value_or_null(engine.override_generation_config)},
      {"--default-chat-template-kwargs", value_or_null(generator.default_chat_template_kwargs)},
      {"--served-model-name", settings_.server_options.served_names.front()},
      {"--seed", value_or_null(engine.seed)},
      {"--reasoning-effort-map", generator.reasoning_effort_map},
      {"--anthropic-disabled-thinking-effort", value_or_null(generator.anthropic_disabled_thinking_effort)},
      {"--tool-strict-level", generator.tool_strict_level},
      {"--exclude-tools-when-tool-choice-none", generator.exclude_tools_when_tool_choice_none},
      {"--parse-control-tokens", generator.parse_control_tokens},
      {"--reasoning-parser", value_or_null(generator.reasoning_parser)},
      {"--tool-call-parser", value_or_null(generator.tool_call_parser)}};
}

void RunBatchCommand::generate(BatchRun& batch, const std::filesystem::path& journal) {
  const ServerOptions& options = settings_.server_options;
  std::optional<HttpServer> server;
  if (enable_metrics_) server.emplace(options);
  TextModel model = settings_.load();
  Metrics metrics(model, options.served_names.front());
  Generator generator(model, options.generator, &metrics);
  Api api(generator, options, {.names = options.served_names}, metrics);

  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { batch_interrupted = true; });
  std::optional<MetricsPort> metrics_port;
  if (server) metrics_port.emplace(*server, api.handler());
  const int can_run = settings_.engine_options.max_num_seqs.value_or(0) *
                      settings_.engine_options.parallel.data_parallel_size;
  batch.run(api.handler(),
            static_cast<std::size_t>(max_inflight_.value_or(std::max(kMinInflight, 2 * can_run))),
            [&] { return !batch_interrupted && model.engine().healthy(); });
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
  if (batch.done() == batch.size()) return;

  const std::size_t kept = batch.done() - batch.errors();
  const std::string state = fmt::format("{} of {} results are kept{}; run the same command to resume", kept,
                                        batch.size(), kept > 0 ? " in " + journal.string() : "");
  if (model.engine().healthy()) fail("interrupted: {}", state);
  // A step that has stalled would keep the engine from ever shutting down.
  log::error("the engine failed: {}", state);
  std::_Exit(EXIT_FAILURE);
}

void RunBatchCommand::run() {
  adapt_server_options();
  const BatchOutput output(output_.value(), input_.value(), tmp_dir_);
  const std::string text = read_batch_text(*input_);
  std::vector<BatchLine> lines = split_batch(text, without_secrets(*input_));
  BatchJournal journal(output.journal_path(), settings_of_replies());
  BatchRun batch(std::move(lines), journal);
  if (batch.done() > 0)
    log::info("Resuming: {} has {} of the {} results", output.journal_path().string(), batch.done(),
              batch.size());
  if (batch.done() < batch.size()) generate(batch, output.journal_path());

  try {
    output.publish([&](const BatchOutput::Write& write) { batch.write_rows(write); });
  } catch (const std::exception& fault) {
    if (batch.done() == batch.errors()) throw;
    fail("{}; the results are kept in {}, and the same command writes them out", fault.what(),
         output.journal_path().string());
  }
  journal.discard();
  log::write(batch.errors() > 0 || batch.size() == 0 ? log::Level::Warning : log::Level::Info,
             fmt::format("Wrote {} rows to {}, {} of them errors", batch.size(), without_secrets(*output_),
                         batch.errors()));
}

}  // namespace

std::unique_ptr<Command> make_run_batch_command() { return std::make_unique<RunBatchCommand>(); }

}  // namespace moesaic
