#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "cli/command.h"
#include "core/log.h"
#include "flags/tables/serve_settings.h"
#include "flags/tables/unused_flags.h"
#include "server/front_end.h"

namespace moesaic {
namespace {

// Until the front end takes the signals over, there is nothing to drain or to save, and a download resumes.
// Without a handler, the first process of a container would not see them at all.
void exit_when_signalled() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { std::_Exit(0); });
}

[[noreturn]] void exit_now(int status) {
  log::flush();
  std::_Exit(status);
}

// Ends a process that may be stuck in loading, in a step or in the network. The delay leaves the front end
// the time that it gives to clients.
void exit_soon(int status) {
  try {
    std::thread([status] {
      std::this_thread::sleep_for(std::chrono::seconds(3));
      exit_now(status);
    }).detach();
  } catch (const std::exception&) {
    exit_now(status);  // There is no memory for a thread.
  }
}

// This is a semaphore, since a signal handler may post to one.
sem_t headless_stop;

void stop_headless(int /*signal*/ = 0) { sem_post(&headless_stop); }

void run_headless(const ParallelOptions& parallel) {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, stop_headless);
  log::info("Serving the head at {}, with no HTTP port here", parallel.address);
  log::info("Application startup complete.");
  while (sem_wait(&headless_stop) != 0) continue;
}

class ServeCommand final : public Command {
 public:
  std::vector<FlagGroup> flags() override { return settings_.flags(); }
  void run() override;

 private:
  ServeSettings settings_;
};

void ServeCommand::run() {
  const auto& [source, engine_options, server_options] = settings_;
  exit_when_signalled();
  std::signal(SIGPIPE, SIG_IGN);  // the server outlives whatever reads its log
  if (server_options.log_level) log::set_minimum_level(*server_options.log_level);
  log::write_in_background();
  sem_init(&headless_stop, 0, 0);
  std::optional<FrontEnd> front_end;
  if (!engine_options.parallel.headless) front_end.emplace(server_options, source.name());

  std::atomic<std::optional<int>> status;  // This is set if the engine ends by itself, having logged why.
  const auto ended = [&](bool failed) {
    status = failed ? EXIT_FAILURE : EXIT_SUCCESS;
    exit_soon(*status.load());
    front_end ? front_end->stop() : stop_headless();
  };
  try {
    TextModel model = settings_.load(ended);
    report_variables_without_effect();
    front_end ? front_end->serve(model) : run_headless(engine_options.parallel);
    if (status.load() == EXIT_FAILURE) exit_now(EXIT_FAILURE);
    if (engine_options.parallel.has_other_nodes()) exit_soon(EXIT_SUCCESS);
  } catch (const std::exception&) {
    if (const std::optional<int> reported = status) exit_now(*reported);
    throw;
  }
}

}  // namespace

std::unique_ptr<Command> make_serve_command() { return std::make_unique<ServeCommand>(); }

}  // namespace moesaic
