#include "cluster/control/cluster.h"

#include <thread>

#include "cluster/control/control_loop.h"
#include "cluster/control/membership.h"
#include "cluster/control/protocol.h"
#include "cluster/control/shared_state.h"
#include "comm/gloo/gloo_mesh.h"
#include "comm/gloo/rendezvous.h"
#include "comm/net/sockets.h"
#include "core/environment.h"
#include "core/error.h"

namespace moesaic::control {
namespace {

constexpr const char* kNetworkKey = "network";

// Returns the address for Gloo. As in PyTorch, the variable may list several interfaces; the first is used.
std::string mesh_host(const std::string& control_host) {
  const std::optional<std::string> names = environment::value({"GLOO_SOCKET_IFNAME"});
  if (!names) return control_host;
  try {
    return comm::interface_host(names->substr(0, names->find(',')), control_host);
  } catch (const Error& error) {
    fail("GLOO_SOCKET_IFNAME: {}", error.what());
  }
}

// Finds the faults that it can before any other node is kept waiting.
void check(const JoinOptions& options) {
  const Member& self = options.self;
  if (options.all_replicas < 1 || options.all_replicas > kMaxReplicas) {
    fail("--data-parallel-size is {}; it must be from 1 to {}", options.all_replicas, kMaxReplicas);
  }
  if (self.first_replica < 0 || self.replicas < (options.head ? 0 : 1) ||
      self.replicas > options.all_replicas - self.first_replica) {
    fail("{} data-parallel ranks from rank {} do not fit in --data-parallel-size {}", self.replicas,
         self.first_replica, options.all_replicas);
  }
  if (options.head && self.first_replica != 0) fail("the head must start at data-parallel rank 0");
  if (self.replicas > 0 && self.replicas < options.all_replicas) mesh_host(options.address);
}

}  // namespace

struct Cluster::Parts final : comm::Rendezvous {
  Parts(const JoinOptions& options, Listener listener)
      : loop(options, std::move(listener), shared), thread([this] { loop.run(); }) {}

  ~Parts() override {
    loop.end({.reason = name() + " has left", .requested = true});
    thread.join();
  }

  std::string name() const {
    if (roster.members.empty()) return "a node";
    return describe(roster.members[static_cast<std::size_t>(roster.self)], roster.self == 0);
  }

  void publish(const std::string& key, const std::string& value) override { loop.post(Entry{key, value}); }
  std::string await(const std::string& key) override { return shared.await_entry(key); }
  bool has_entry(const std::string& key) const override { return shared.has_entry(key); }
  void throw_if_ended() override { shared.throw_if_ended(); }
  std::string diagnose(const std::string& symptom) override {
    shared.suspect(symptom);
    return shared.await_end();
  }

  void post_checksums(const JoinOptions& options) {
    loop.post(Checksums{options.checksums ? options.checksums([this] { throw_if_ended(); }) : NamedValues{}});
  }

  void connect_mesh(const JoinOptions& joining) {
    comm::GlooMesh::Options options{.silence_timeout = joining.silence_timeout, .encrypt = joining.encrypt};
    std::optional<std::size_t> self;
    for (int number = 0; const Member& member : roster.members) {
      if (member.replicas > 0) {
        if (number == roster.self) self = options.names.size();
        options.names.push_back(describe(member, number == 0));
      }
      ++number;
    }
    if (options.names.size() < 2) return;
    if (self) {
      options.self = *self;
      options.host = mesh_host(loop.local_host());
      loop.watch(mesh.emplace(std::move(options), *this));
      if (self == 0U) publish(kNetworkKey, "");
    } else {
      await(kNetworkKey);
    }
  }

  void end(Ending ending) {
    ending.requested = true;
    loop.end(std::move(ending));
    if (std::this_thread::get_id() != thread.get_id()) shared.await_links_closed();
  }

  SharedState shared;
  Roster roster;
  std::optional<comm::GlooMesh> mesh;
  ControlLoop loop;
  std::thread thread;
};

Cluster::Cluster(const JoinOptions& options, Listener listener) {
  check(options);
  parts_ = std::make_unique<Parts>(options, std::move(listener));
  try {
    parts_->post_checksums(options);
    parts_->roster = parts_->shared.await_roster();
    parts_->connect_mesh(options);
  } catch (const std::exception& error) {
    abandon(error.what());
    throw;
  }
}

Cluster::~Cluster() = default;

const std::vector<Member>& Cluster::members() const { return parts_->roster.members; }

int Cluster::self() const { return parts_->roster.self; }

comm::Network* Cluster::network() { return parts_->mesh ? &*parts_->mesh : nullptr; }

void Cluster::ready() {
  parts_->publish(ready_key(self()), "");
  for (int member = 0; member < std::ssize(members()); ++member) parts_->await(ready_key(member));
}

void Cluster::send(int member, std::string message) {
  if (member < 0 || member >= std::ssize(members())) fail("there is no member {} to send to", member);
  if (message.size() > kMaxMessageBytes) {
    fail("a message between nodes has {} bytes; the limit is {}", message.size(), kMaxMessageBytes);
  }
  parts_->loop.post(Envelope{self(), member, std::move(message)});
}

std::size_t Cluster::backlog_bytes() const { return parts_->loop.backlog_bytes(); }

void Cluster::stop() { parts_->end({.reason = parts_->name() + " has stopped", .orderly = self() == 0}); }

void Cluster::abandon(const std::string& reason) {
  parts_->end({.reason = fmt::format("{} has failed: {}", parts_->name(), reason)});
}

}  // namespace moesaic::control
