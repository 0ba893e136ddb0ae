#include "engine/node.h"

#include <sys/resource.h>

#include <algorithm>
#include <deque>
#include <future>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/startup/default_speculation.h"
#include "engine/step/drafters.h"
#include "engine/step/engine_core.h"
#include "engine/watchdog.h"
#include "engine/watched_network.h"

namespace moesaic {
namespace {

constexpr std::uint64_t kNoRound = 0;
constexpr std::chrono::milliseconds kFilePollInterval{250};

void report_ranks(const StartupPlan& startup, const ParallelOptions& options) {
  const auto& [layout, node] = startup.node_layout;
  if (layout.ranks() == 1 && options.tensor_parallel_size == 1) return;
  const IndexRange replicas = layout.replicas_of_node(node);
  const int tp_group = layout.ranks_of_replica(replicas.first).count;
  std::string line = fmt::format("This node runs {} rank{}", tp_group, tp_group == 1 ? "" : "s");
  if (layout.replicas() > 1)
    line += fmt::format(" a replica, and {} of the {} replicas", replicas.count, layout.replicas());
  if (layout.ranks() > 1 && startup.shards.front().model.experts.count > 0)
    line += fmt::format("; experts are {} {} ranks",
                        layout.expert_parallel() ? "distributed whole over" : "sliced over", layout.ranks());
  if (tp_group != options.tensor_parallel_size) {
    line += fmt::format(
        "; that suits this machine and gives the same bits as --tensor-parallel-size {}, which "
        "--literal-ranks would keep",
        options.tensor_parallel_size);
  }
  log::info("{}", line);
}

std::unique_ptr<WatchedNetwork> watch_network(const NodeLinks& links, std::shared_ptr<FileWatch> files) {
  if (links.network == nullptr) return nullptr;
  return std::make_unique<WatchedNetwork>(*links.network, std::move(files),
                                          [&links] { links.wake_others(kNoRound); });
}

long pages_read_from_disk() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

struct LoadedModel {
  std::unique_ptr<ModelRunner> runner;
  std::unique_ptr<Drafter> drafter;
};

}  // namespace

struct Node::Impl {
  Impl(StartupPlan startup, const EngineOptions& options, NodeLinks given)
      : links(std::move(given)),
        file_watch(startup.file_watch),
        network(watch_network(links, file_watch)),
        communicator(make_communicator(startup, network.get())) {
    report_ranks(startup, options.parallel);
    if (!startup.expert_placement.empty()) log::info("{}", startup.expert_placement);
    // Without experts, replicas have nothing to do with each other.
    if (links.layout.replicas() > 1 && startup.shards.front().model.experts.count > 0) {
      dp_sync.emplace(*communicator, [this](std::uint64_t round) {
        wake(round);
        if (links.network != nullptr) links.wake_others(round);
      });
    }
    const IndexRange numbers = links.layout.replicas_of_node(links.node);
    std::vector<std::future<std::unique_ptr<ModelRunner>>> loading;
    for (int number = numbers.first; number < numbers.end(); ++number) {
      loading.push_back(std::async(std::launch::async, [&, number] {
        return std::make_unique<ModelRunner>(startup, number, communicator, dp_sync ? &*dp_sync : nullptr);
      }));
    }
    for (auto& loaded : loading) {
      LoadedModel& model = models.emplace_back(LoadedModel{loaded.get()});
      model.drafter = make_drafter(*model.runner, options);
    }
    if (options.speculation) log::info("Speculation: {}", startup.speculation);
    for (int number = numbers.first; const auto& [runner, drafter] : models) {
      cores.emplace_back(number++, runner->sizes().limits, *runner, drafter.get(), links.output,
                         [this](const std::string& reason) { fail_all(reason); });
    }
    watchdog.emplace(std::chrono::seconds(options.step_stall_timeout_seconds), probes(numbers),
                     [this](const std::string& reason) { handle_stall(reason); });
    if (file_watch) file_poller = std::jthread([this](const std::stop_token& stop) { poll_files(stop); });
  }

  // All replicas are told to stop before any is joined, since one may be waiting for another.
  ~Impl() {
    request_stop();
    communicator->abort("the engine is shutting down");
    for (EngineCore& core : cores) core.join();
  }

  void request_stop() {
    for (EngineCore& core : cores) core.request_stop();
  }

  void wake(std::uint64_t round) {
    if (!dp_sync) return;
    if (round == kNoRound) return network->note_remote_progress();
    dp_sync->note_round(round);
    for (EngineCore& core : cores) core.wake_up();
  }

  void fail_all(const std::string& reason) {
    communicator->abort(reason);
    const auto& report = file_watch && file_watch->has_failed() ? links.file_changed : links.failed;
    if (report) std::call_once(failure, report, reason);
  }

  // Replicas that share experts wait for each other, so the progress of one counts for all.
  std::vector<Watchdog::Probe> probes(IndexRange numbers) {
    std::vector<Watchdog::Probe> each;
    if (dp_sync || numbers.count == 1) {
      each.push_back({"a step", probe_of({0, numbers.count})});
    } else {
      for (int index = 0; index < numbers.count; ++index)
        each.push_back({fmt::format("a step of replica {}", numbers.first + index), probe_of({index, 1})});
    }
    for (EngineCore& core : cores)
      each.push_back({"a grammar's mask", [&core] { return core.masks_are_live(); }});
    return each;
  }

  std::function<bool()> probe_of(IndexRange indices) {
    return [this, indices, pages_read = pages_read_from_disk()]() mutable {
      bool busy = false;
      bool advanced = false;
      for (int index = indices.first; index < indices.end(); ++index) {
        busy |= cores[index].busy();
        advanced |= cores[index].take_progress();
      }
      if (!busy) return true;
      // On mapped weights, a single task may take long to page them in from a slow disk.
      if (file_watch) {
        const long pages = pages_read_from_disk();
        advanced |= std::exchange(pages_read, pages) != pages;
      }
      return network && dp_sync ? network->step_advances(advanced) : advanced;
    };
  }

  // The threads that are not stuck, or that recover, have nobody left to compute for, so they are stopped
  // too.
  void handle_stall(const std::string& reason) {
    if (links.stalled) links.stalled(reason);
    request_stop();
    communicator->abort(reason);
  }

  // Steps check the files themselves. This makes an idle node's health show a change too.
  void poll_files(const std::stop_token& stop) {
    while (sleep_unless_stopped(stop, kFilePollInterval)) {
      try {
        file_watch->check();
      } catch (const Error& fault) {
        return fail_all(fault.what());
      } catch (const std::bad_alloc&) {
        continue;  // the next poll makes the message
      }
    }
  }

  const NodeLinks links;
  const std::shared_ptr<FileWatch> file_watch;    // set only if weights are mapped
  const std::unique_ptr<WatchedNetwork> network;  // set only if there are other nodes
  const std::shared_ptr<comm::Communicator> communicator;
  std::optional<comm::DpSync> dp_sync;
  std::once_flag failure;
  std::vector<LoadedModel> models;
  std::deque<EngineCore> cores;
  std::optional<Watchdog> watchdog;
  std::jthread file_poller;
};

Node::Node(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
           NodeLinks links) {
  StartupRequest request{folder, config, options, {links.layout, links.node}};
  StartupPlan startup = plan_startup(request);
  const bool layer_is_optional = startup.sizes.limits.draft_layer && options.speculation->is_adaptive();
  const std::vector<std::shared_ptr<const MappedFile>> files = startup.files;
  try {
    impl_ = std::make_unique<Impl>(std::move(startup), options, links);
  } catch (const std::exception& fault) {
    // Some damage shows only when the weights are read. If it is not the draft layer's, it shows again.
    if (!layer_is_optional) throw;
    for (const std::shared_ptr<const MappedFile>& file : files) file->expect_unchanged();
    request.layer_fault = fault.what();
    impl_ = std::make_unique<Impl>(plan_startup(request), options, std::move(links));
  }
}

Node::~Node() = default;

int Node::vocabulary_size() const { return impl_->models.front().runner->model().vocabulary_size; }

int Node::max_model_len() const { return impl_->models.front().runner->sizes().max_model_len; }

std::map<int, Replica*> Node::replicas() {
  std::map<int, Replica*> replicas;
  int number = impl_->links.layout.replicas_of_node(impl_->links.node).first;
  for (EngineCore& core : impl_->cores) replicas[number++] = &core;
  return replicas;
}

ExpertCounts Node::expert_load() const {
  ExpertCounts total;
  for (const EngineCore& core : impl_->cores) add_to(total, core.expert_load());
  return total;
}

bool Node::healthy() const { return std::ranges::all_of(impl_->cores, &EngineCore::healthy); }

void Node::request_stop() { impl_->request_stop(); }

void Node::wake(std::uint64_t round) { impl_->wake(round); }

}  // namespace moesaic
