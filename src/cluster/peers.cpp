#include "cluster/peers.h"

#include <algorithm>
#include <limits>
#include <new>

#include "cluster/agreement.h"
#include "core/digest.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/startup/affinity.h"
#include "engine/startup/cache_types.h"
#include "engine/startup/default_speculation.h"
#include "engine/startup/devices.h"
#include "engine/startup/self_test.h"
#include "engine/startup/startup_plan.h"
#include "engine/watchdog.h"
#include "models/registry.h"

namespace moesaic {
namespace {

constexpr int kHead = 0;
constexpr std::chrono::milliseconds kWorkInterval{250};
constexpr std::size_t kMaxBacklogBytes = std::size_t{256} << 20;

template <typename... Cases>
struct Overloads : Cases... {
  using Cases::operator()...;
};

bool any_member(const control::Member& /*member*/) { return true; }
bool has_replicas(const control::Member& member) { return member.replicas > 0; }

message::Kernels try_kernels(Program program, EngineOptions options) {
  choose_cache_types(program, options);
  options.threads = 1;
  const std::unique_ptr<Backend> backend = make_backend(options);
  Digest digest;
  digest.add(std::as_bytes(std::span<const float>(self_test_results(*backend, program))));
  return {backend->name(), digest.value()};
}

control::JoinOptions join_options(const EngineOptions& options) {
  const ParallelOptions& parallel = options.parallel;
  return {.address = parallel.address,
          .port = parallel.rpc_port,
          .head = parallel.is_head(),
          .all_replicas = parallel.data_parallel_size,
          .self = {.first_replica = parallel.first_replica,
                   .replicas = parallel.local_replicas,
                   .ranks_per_replica = parallel.local_replicas > 0 ? ranks_per_replica(options) : 1,
                   .serves_http = !parallel.headless},
          .secret = parallel.secret,
          .encrypt = parallel.encrypt,
          .ready_timeout = std::chrono::seconds(parallel.ready_timeout_seconds),
          .silence_timeout = std::chrono::seconds(parallel.silence_timeout_seconds)};
}

}  // namespace

Peers::Peers(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
             std::shared_ptr<const Tokenizer> tokenizer, OutputSink remote_output, Ended ended)
    : parallel_(options.parallel),
      tokenizer_(std::move(tokenizer)),
      remote_output_(std::move(remote_output)),
      ended_(std::move(ended)) {
  std::optional<message::Kernels> kernels;
  std::vector<TakenMatrix> matrices;
  {
    LoadOptions how = load_options(options);
    how.matrices = &matrices;
    Model model = open_model(folder, config, how);
    check_drafting(options, model, folder);
    vocabulary_size_ = model.vocabulary_size;
    if (parallel_.local_replicas > 0) kernels = try_kernels(std::move(model.program), options);
  }
  control::JoinOptions joining = join_options(options);
  joining.facts = facts_to_agree_on(folder, config, options, tokenizer_.get());
  joining.checksums = [&](const std::function<void()>& watch) {
    checksums_ = weight_checksums(folder, config, matrices, options, watch);
    return std::exchange(checksums_.values, {});
  };
  if (!parallel_.encrypt)
    log::warning("--no-data-parallel-encryption: activations cross between nodes in the clear");
  cluster_.emplace(joining,
                   control::Cluster::Listener{
                       .received = [this](int member, const std::string& bytes) { receive(member, bytes); },
                       .lost = [this](const std::string& reason) { end(true, reason); },
                       .stopped = [this] { end(false, "the head has stopped the deployment"); }});
  try {
    compare_kernels(kernels);
  } catch (const std::exception& fault) {
    abandon(fault.what());
    throw;
  }
}

Peers::~Peers() = default;

// The kernels are not among facts_to_agree_on(), since kernels of different names may give the same bits, and
// a head without replicas has none.
void Peers::compare_kernels(const std::optional<message::Kernels>& own) {
  if (!parallel_.is_head()) return sender_to(kHead)(*own);
  std::map<int, message::Kernels> all = collect<message::Kernels>();
  if (own) all[kHead] = *own;
  const auto& [first_member, first] = *all.begin();
  for (const auto& [member, kernels] : all) {
    if (kernels.digest == first.digest) continue;
    fail(
        "the {} kernels of data-parallel rank {} and the {} kernels of rank {} do not give the same bits; "
        "give every "
        "node the same --device, and an --isa that all of them have",
        first.name, cluster_->members()[first_member].first_replica, kernels.name,
        cluster_->members()[member].first_replica);
  }
}

NodeLinks Peers::links() {
  NodeLinks links{.network = cluster_->network()};
  std::vector<ParallelLayout::ReplicaSpec> replicas;
  int node = 0;
  for (const control::Member& member : cluster_->members()) {
    if (member.replicas == 0) continue;
    if (member.first_replica == parallel_.first_replica) links.node = node;
    replicas.insert(replicas.end(), member.replicas, {node++, member.ranks_per_replica});
  }
  links.layout = ParallelLayout(std::move(replicas), parallel_.expert_parallel);
  links.wake_others = [this](std::uint64_t round) { send_to_others(message::Wake{round}, has_replicas); };
  return links;
}

int Peers::start(Node* node) {
  node_ = node;
  // The weights were loaded from a later opening of the files, perhaps after a long wait for the other nodes.
  if (node != nullptr) checksums_.expect_unchanged();
  checksums_ = {};
  if (parallel_.headless) host_.emplace(node->replicas(), tokenizer_, sender_to(kHead));

  message::Loaded own{.max_model_len = std::numeric_limits<int>::max()};
  if (node != nullptr) own = {node->max_model_len(), node->replicas().begin()->second->total_kv_blocks()};
  send_to_others(own, any_member);
  cluster_->ready();
  int max_model_len = own.max_model_len;
  for (const auto& [member, loaded] : collect<message::Loaded>()) {
    max_model_len = std::min(max_model_len, loaded.max_model_len);
    if (parallel_.is_head()) add_remote_replicas(member, loaded.kv_blocks);
  }

  const std::lock_guard lock(mutex_);
  for (Received& received : std::exchange(unhandled_, {})) handle(std::move(received));
  handling_ = true;
  periodic_worker_ = std::jthread([this](const std::stop_token& stop) { run_periodic_work(stop); });
  return max_model_len;
}

void Peers::add_remote_replicas(int member, int kv_blocks) {
  const control::Member& peer = cluster_->members()[member];
  if (peer.serves_http) return;
  for (int replica = peer.first_replica; replica < peer.first_replica + peer.replicas; ++replica)
    remote_.try_emplace(replica, replica, kv_blocks, sender_to(member), remote_output_);
}

std::map<int, Replica*> Peers::replicas() {
  std::map<int, Replica*> replicas;
  for (auto& [number, replica] : remote_) replicas[number] = &replica;
  return replicas;
}

ExpertCounts Peers::expert_load() const {
  ExpertCounts total;
  const std::lock_guard lock(experts_mutex_);
  for (const auto& [member, counts] : experts_) add_to(total, counts);
  return total;
}

void Peers::abandon(const std::string& reason) { cluster_->abandon(reason); }

void Peers::leave() {
  cluster_->stop();
  {
    const std::lock_guard lock(mutex_);
    handling_ = false;
  }
  periodic_worker_ = {};
  if (host_) host_->close();
}

void Peers::receive(int member, const std::string& bytes) {
  try {
    Received received{member, message::decode(bytes)};
    const std::lock_guard lock(mutex_);
    if (handling_) return handle(std::move(received));
    unhandled_.push_back(std::move(received));
    changed_.notify_all();
  } catch (const std::exception& fault) {
    end(true, fault.what());
  }
}

void Peers::handle(Received received) {
  std::visit(
      Overloads{
          [&](message::Wake& wake) { node_->wake(wake.round); },
          [&](message::AddRequest& added) { host_.value().receive(std::move(added)); },
          [&](message::AbortRequest& aborted) { host_.value().receive(aborted); },
          [&](message::ResetPrefixCache& reset) { host_.value().receive(reset); },
          [&](message::Output& arrival) { remote_.at(arrival.output.replica).receive(std::move(arrival)); },
          [&](message::Experts& experts) {
            const std::lock_guard lock(experts_mutex_);
            experts_[received.member] = std::move(experts.counts);
          },
          [](const auto& /*collected at start-up*/) {},
      },
      received.message);
}

void Peers::end(bool failed, const std::string& reason) {
  ended_(failed, reason);
  const std::lock_guard lock(mutex_);
  end_reason_ = reason;
  changed_.notify_all();
}

template <typename Message>
std::map<int, Message> Peers::collect() {
  std::map<int, Message> found;
  std::unique_lock lock(mutex_);
  // The cluster's heartbeat is this wait's deadline.
  changed_.wait(lock, [&] {
    for (const Received& received : unhandled_) {
      if (const auto* message = std::get_if<Message>(&received.message)) found[received.member] = *message;
    }
    return end_reason_ || found.size() + 1 == cluster_->members().size();
  });
  if (end_reason_) throw Error(*end_reason_);
  return found;
}

message::Sender Peers::sender_to(int member) {
  return [this, member](const message::Any& message) {
    if (std::holds_alternative<message::AddRequest>(message) && cluster_->backlog_bytes() > kMaxBacklogBytes)
      throw Overloaded("requests come faster than the link to another node takes them; try again later");
    cluster_->send(member, message::encode(message));
  };
}

void Peers::send_to_others(const message::Any& message, bool (*wanted)(const control::Member&)) {
  const std::string bytes = message::encode(message);
  for (int member = 0; member < std::ssize(cluster_->members()); ++member) {
    if (member != cluster_->self() && wanted(cluster_->members()[member])) cluster_->send(member, bytes);
  }
}

// All reports go through the head, which tells each node that serves HTTP the sum over the other nodes.
std::map<int, ExpertCounts> Peers::expert_reports() const {
  const ExpertCounts own = node_ != nullptr ? node_->expert_load() : ExpertCounts();
  if (!parallel_.is_head()) return {{kHead, own}};

  std::map<int, ExpertCounts> reports;
  const std::lock_guard lock(experts_mutex_);
  for (int member = 1; member < std::ssize(cluster_->members()); ++member) {
    if (!cluster_->members()[member].serves_http) continue;
    ExpertCounts& others = reports[member] = own;
    for (const auto& [sender, counts] : experts_) {
      if (sender != member) add_to(others, counts);
    }
  }
  return reports;
}

void Peers::run_periodic_work(const std::stop_token& stop) {
  std::map<int, ExpertCounts> reported;
  do {
    try {
      end_dropped_requests();
      for (auto& [member, counts] : expert_reports()) {
        if (counts == reported[member]) continue;
        sender_to(member)(message::Experts{counts});
        reported[member] = std::move(counts);
      }
    } catch (const std::bad_alloc&) {
      continue;  // The next round does what is left.
    }
  } while (sleep_unless_stopped(stop, kWorkInterval));
}

void Peers::end_dropped_requests() {
  const std::lock_guard lock(mutex_);
  for (auto& [number, replica] : remote_) replica.end_dropped();
}

}  // namespace moesaic
