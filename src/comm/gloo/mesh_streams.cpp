#include "comm/gloo/mesh_streams.h"

#include <optional>

#include "comm/net/acceptor.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;

constexpr int kAttempts = 3;
constexpr auto kConnectTimeout = 5s;
// This often a node that waits on its sockets looks whether the deployment has ended.
constexpr auto kWatchInterval = 100ms;

class Attempt {
 public:
  Attempt(int number, const std::vector<std::string>& names, std::size_t self, Rendezvous& rendezvous)
      : number_(number), names_(names), self_(self), rendezvous_(rendezvous) {}

  // Throws an Error with this node's fault. If another node has one, some streams may be missing.
  std::map<std::size_t, TlsStream> connect(const std::string& host) {
    if (self_ + 1 < names_.size()) listen(host);
    rendezvous_.publish(entry("listening", self_), "");
    for (std::size_t node = 0; node < names_.size(); ++node) rendezvous_.await(entry("listening", node));

    for (std::size_t node = 0; node < self_; ++node) calls_.emplace(node, call(node));
    for (const Clock::time_point deadline = Clock::now() + kConnectTimeout;;) {
      answer_callers();
      advance_calls();
      const std::optional<std::size_t> missing = first_missing();
      if (!missing || has_given_up(*missing)) return std::move(streams_);
      if (Clock::now() >= deadline) fail("there is no connection to {}", names_[*missing]);
      await_work();
    }
  }

  // The same on every node. Empty if none has a fault.
  std::string first_fault(const std::string& own_fault) {
    rendezvous_.publish(entry("fault", self_), own_fault);
    std::string first;
    for (std::size_t node = 0; node < names_.size(); ++node) {
      const std::string fault = rendezvous_.await(entry("fault", node));
      if (first.empty()) first = printable(fault);
    }
    return first;
  }

 private:
  std::string entry(std::string_view name, std::size_t node) const {
    return fmt::format("mesh/{}/{}/{}", number_, name, node);
  }

  // The others wait for this node's entries, so a failure must end the deployment.
  void listen(const std::string& host) {
    const std::string key = random_key();
    try {
      port_.emplace(listen_on(host, 0), key, "", "the port for activations");
    } catch (const Error& error) {
      throw Error(rendezvous_.diagnose(fmt::format("{} cannot listen on {} (see GLOO_SOCKET_IFNAME): {}",
                                                   names_[self_], host, error.what())));
    }
    rendezvous_.publish(entry("host", self_), host);
    rendezvous_.publish(entry("port", self_), std::to_string(local_port(port_->socket())));
    rendezvous_.publish(entry("key", self_), key);
  }

  Link call(std::size_t node) {
    const std::string host = rendezvous_.await(entry("host", node));
    const int port = parse_number(rendezvous_.await(entry("port", node)), 65535);
    Descriptor socket;
    try {
      socket = dial(host, port, kConnectTimeout);
    } catch (const Error& error) {
      fail("{} is not reached at {}: {}", names_[node], endpoint_text(host, port), error.what());
    }
    Link link(TlsStream(std::move(socket), TlsStream::Role::Client, rendezvous_.await(entry("key", node))));
    link.send({FrameKind::Hello, {std::to_string(self_)}});
    link.receive();  // which begins the handshake
    return link;
  }

  void answer_callers() {
    while (std::optional<Acceptor::Arrival> caller = port_ ? port_->attend(Clock::now()) : std::nullopt) {
      const auto node = static_cast<std::size_t>(
          parse_number(caller->hello.fields[0], static_cast<int>(names_.size()) - 1));
      if (node <= self_) fail("{} has called out of turn", names_[node]);
      caller->link.send({FrameKind::Welcome, {}});
      streams_.insert_or_assign(node, std::move(caller->link).release());
    }
  }

  void advance_calls() {
    for (auto& [node, link] : calls_) {
      link.receive();
      link.flush();
      if (link.next_frame(kMaxHelloBytes)) {
        streams_.emplace(node, std::move(link).release());
      } else if (!link.stream().fault().empty()) {
        fail("something else answered for {}: {}", names_[node], link.stream().fault());
      } else if (link.closed()) {
        link = call(node);  // strangers may have crowded it out
      }
    }
    std::erase_if(calls_, [&](const auto& made) { return streams_.contains(made.first); });
  }

  std::optional<std::size_t> first_missing() const {
    for (std::size_t node = 0; node < names_.size(); ++node) {
      if (node != self_ && !streams_.contains(node)) return node;
    }
    return std::nullopt;
  }

  bool has_given_up(std::size_t node) {
    return rendezvous_.has_entry(entry("fault", node)) && !rendezvous_.await(entry("fault", node)).empty();
  }

  void await_work() {
    std::vector<pollfd> requests;
    if (port_) port_->add_events(requests, Clock::now());
    for (const auto& [node, link] : calls_) requests.push_back(link.events());
    await_events(requests, kWatchInterval);
    rendezvous_.throw_if_ended();
  }

  const int number_;
  const std::vector<std::string>& names_;
  const std::size_t self_;
  Rendezvous& rendezvous_;
  std::optional<Acceptor> port_;
  std::map<std::size_t, Link> calls_;  // that have not been answered yet
  std::map<std::size_t, TlsStream> streams_;
};

}  // namespace

std::map<std::size_t, TlsStream> connect_streams(const std::vector<std::string>& names, std::size_t self,
                                                 const std::string& host, Rendezvous& rendezvous) {
  for (int number = 1;; ++number) {
    Attempt attempt(number, names, self, rendezvous);
    std::map<std::size_t, TlsStream> streams;
    std::string own_fault;
    try {
      streams = attempt.connect(host);
    } catch (const Error& error) {
      rendezvous.throw_if_ended();
      own_fault = fmt::format("{}, using {}, reports: {}", names[self], host, error.what());
    }
    const std::string fault = attempt.first_fault(own_fault);
    if (fault.empty()) return streams;
    if (number == kAttempts) {
      fail("the nodes cannot connect to each other (see GLOO_SOCKET_IFNAME, and any firewall); {}", fault);
    }
    log::warning("Connecting the nodes again; {}", fault);
  }
}

}  // namespace moesaic::comm
