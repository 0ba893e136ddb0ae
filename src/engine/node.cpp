#include "engine/node.h"

#include <deque>
#include <future>
#include <mutex>

#include "core/log.h"
#include "engine/drafters.h"

namespace moesaic {
namespace {

void report_ranks(const Blueprint& blueprint, const ParallelOptions& options) {
  const auto& [layout, node] = blueprint.place;
  if (layout.ranks() == 1 && options.tensor_parallel_size == 1) return;
  const Share replicas = layout.replicas_of_node(node);
  const int team = layout.ranks_of_replica(replicas.first).count;
  std::string line = fmt::format("This node runs {} rank{}", team, team == 1 ? "" : "s");
  if (layout.replicas() > 1)
    line += fmt::format(" a replica, and {} of the {} replicas", replicas.count, layout.replicas());
  if (layout.ranks() > 1 && blueprint.shards.front().model.experts.count > 0)
    line += fmt::format("; experts are {} {} ranks",
                        layout.whole_experts() ? "dealt out whole to" : "sliced over", layout.ranks());
  if (team != options.tensor_parallel_size) {
    line += fmt::format(
        "; that suits this machine and gives the same bits as --tensor-parallel-size {}, which "
        "--literal-ranks would keep",
        options.tensor_parallel_size);
  }
  log::info("{}", line);
}

struct LoadedReplica {
  std::unique_ptr<Runner> runner;
  std::unique_ptr<Drafter> drafter;
};

}  // namespace

struct Node::Parts {
  Parts(Blueprint blueprint, const EngineOptions& options, NodeLinks given)
      : links(std::move(given)), hub(make_hub(blueprint, links.network)) {
    report_ranks(blueprint, options.parallel);
    // Without experts, replicas have nothing to do with each other.
    if (links.layout.replicas() > 1 && blueprint.shards.front().model.experts.count > 0) {
      lockstep.emplace(*hub, [this](std::uint64_t round) {
        wake(round);
        if (links.network != nullptr) links.wake_others(round);
      });
    }
    const Share numbers = links.layout.replicas_of_node(links.node);
    std::vector<std::future<std::unique_ptr<Runner>>> loading;
    for (int number = numbers.first; number < numbers.end(); ++number) {
      loading.push_back(std::async(std::launch::async, [&, number] {
        return std::make_unique<Runner>(blueprint, number, hub, lockstep ? &*lockstep : nullptr);
      }));
    }
    for (auto& loaded : loading) {
      LoadedReplica& replica = replicas.emplace_back(LoadedReplica{loaded.get()});
      replica.drafter = make_drafter(*replica.runner, options);
    }
    for (int index = 0; index < numbers.count; ++index) start(replicas[index], numbers.first + index);
  }

  // All are told first, since one may be waiting for another.
  ~Parts() {
    for (ServingLoop& loop : loops) loop.request_stop();
    hub->disband("the engine is shutting down");
    for (ServingLoop& loop : loops) loop.join();
  }

  void start(LoadedReplica& replica, int number) {
    Runner& runner = *replica.runner;
    ServingLoop::Hooks hooks{.read_expert_load = [&runner] { return runner.expert_load(); },
                             .failed = [this](const std::string& reason) { fail_all(reason); }};
    if (lockstep) {
      hooks.is_expected = [this, number] { return lockstep->expects(number); };
      hooks.serve_others = [&runner] { runner.lend_experts(); };
    }
    loops.emplace_back(
        runner.sizes().limits, [&runner](const Batch& batch) { return runner.run(batch); },
        replica.drafter.get(), std::move(hooks));
  }

  void wake(std::uint64_t round) {
    if (!lockstep) return;
    lockstep->hear(round);
    for (ServingLoop& loop : loops) loop.rouse();
  }

  void fail_all(const std::string& reason) {
    hub->disband(reason);
    if (links.failed) std::call_once(failure, links.failed, reason);
  }

  const NodeLinks links;
  const std::shared_ptr<comm::Hub> hub;
  std::optional<comm::Lockstep> lockstep;
  std::once_flag failure;
  std::vector<LoadedReplica> replicas;
  std::deque<ServingLoop> loops;
};

Node::Node(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
           NodeLinks links) {
  Blueprint blueprint(folder, config, options, {links.layout, links.node});
  parts_ = std::make_unique<Parts>(std::move(blueprint), options, std::move(links));
}

Node::~Node() = default;

int Node::vocabulary_size() const { return parts_->replicas.front().runner->model().vocabulary_size; }

int Node::max_model_len() const { return parts_->replicas.front().runner->sizes().max_model_len; }

ServingLoop& Node::replica(int index) { return parts_->loops[index]; }

void Node::wake(std::uint64_t round) { parts_->wake(round); }

}  // namespace moesaic
