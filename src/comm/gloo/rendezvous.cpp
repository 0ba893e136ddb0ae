#include "comm/gloo/rendezvous.h"

#include <optional>
#include <string_view>
#include <utility>

#include "comm/net/acceptor.h"
#include "comm/net/frame.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace moesaic::comm {
namespace {

constexpr int kAttempts = 3;
constexpr std::chrono::seconds kConnectTimeout{5};

// One attempt to connect the mesh. A caller sends its number in a frame, and the callee answers with an empty
// frame.
class Attempt {
 public:
  Attempt(int number, const std::vector<std::string>& names, std::size_t self, Rendezvous& rendezvous)
      : number_(number), names_(names), self_(self), rendezvous_(rendezvous) {}

  // Throws an Error with this node's fault. If another node has one, some links may be missing. The port
  // answers its callers during every wait on a socket.
  void connect(const std::string& host) {
    if (self_ + 1 < names_.size()) listen(host);
    rendezvous_.publish(entry("listening", self_), "");
    for (std::size_t node = 0; node < names_.size(); ++node) rendezvous_.await(entry("listening", node));

    for (std::size_t node = 0; node < self_ && !is_abandoned(); ++node) call(node);
    const Clock::time_point deadline = Clock::now() + kConnectTimeout;
    for (std::size_t node = self_ + 1; node < names_.size(); ++node) {
      if (!run_until(io_, deadline, [&] { return has_answered(node) || is_abandoned(); })) time_out(node);
    }
  }

  // Returns the fault of the first node that has one, or the empty string. Every node gets the same result.
  std::string first_fault(const std::string& own_fault) {
    rendezvous_.publish(entry("fault", self_), own_fault);
    std::string first;
    for (std::size_t node = 0; node < names_.size(); ++node) {
      const std::string fault = rendezvous_.await(entry("fault", node));
      if (first.empty()) first = log_safe(fault);
    }
    return first;
  }

  std::map<std::size_t, Link::Released> release() {
    std::map<std::size_t, Link::Released> released;
    for (auto& [node, link] : links_) released.emplace(node, std::move(link).release());
    return released;
  }

 private:
  std::string entry(std::string_view name, std::size_t node) const {
    return fmt::format("mesh/{}/{}/{}", number_, name, node);
  }

  // The others wait for this node's entries, so a failure must end the deployment.
  void listen(const std::string& host) {
    const std::string key = random_key();
    try {
      port_.emplace(listen_on(io_, host, 0),
                    Acceptor::Options{.name = "the port for activations",
                                      .key = key,
                                      .on_arrival = std::bind_front(&Attempt::answer, this)});
    } catch (const Error& error) {
      throw Error(rendezvous_.diagnose(fmt::format("{} cannot listen on {} (see GLOO_SOCKET_IFNAME): {}",
                                                   names_[self_], host, error.what())));
    }
    rendezvous_.publish(entry("host", self_), host);
    rendezvous_.publish(entry("port", self_), std::to_string(port_->port()));
    rendezvous_.publish(entry("key", self_), key);
  }

  void answer(Link link, std::string_view hello) {
    const std::size_t node = parse_whole<std::size_t>(hello).value_or(0);
    if (node <= self_ || node >= names_.size()) fail("node '{}' has called out of turn", log_safe(hello));
    link.send("");
    links_.insert_or_assign(node, std::move(link));
  }

  bool has_answered(std::size_t node) const {
    const auto found = links_.find(node);
    return found != links_.end() && found->second.unsent_bytes() == 0;
  }

  // Strangers may crowd a call out of the other node's port, so a call that is closed is made again.
  void call(std::size_t node) {
    for (const Clock::time_point deadline = Clock::now() + kConnectTimeout; Clock::now() < deadline;) {
      Link link(dial_node(node));
      link.start_tls(TlsSession::Role::Client, rendezvous_.await(entry("key", node)));
      link.send(std::to_string(self_));
      if (link.await_frame(0, deadline, [this] { return is_abandoned(); })) {
        links_.emplace(node, std::move(link));
        return;
      }
      if (link.failure() && link.failure()->kind != Link::Failure::Kind::Closed)
        fail("something else answered for {}: {}", names_[node], link.failure()->reason);
      if (is_abandoned()) return;
    }
    time_out(node);
  }

  Socket dial_node(std::size_t node) {
    const std::string host = rendezvous_.await(entry("host", node));
    const int port = parse_whole<int>(rendezvous_.await(entry("port", node))).value_or(0);
    try {
      return dial(io_, host, port, kConnectTimeout);
    } catch (const Error& error) {
      fail("{} is not reached at {}: {}", names_[node], endpoint_text(host, port), error.what());
    }
  }

  [[noreturn]] void time_out(std::size_t node) const { fail("there is no connection to {}", names_[node]); }

  // Says whether another node has reported a fault. Throws an Error once the deployment has ended.
  bool is_abandoned() {
    rendezvous_.throw_if_ended();
    for (std::size_t node = 0; node < names_.size(); ++node) {
      const std::string key = entry("fault", node);
      if (rendezvous_.has_entry(key) && !rendezvous_.await(key).empty()) return true;
    }
    return false;
  }

  const int number_;
  const std::vector<std::string>& names_;
  const std::size_t self_;
  Rendezvous& rendezvous_;
  IoContext io_{1};
  std::optional<Acceptor> port_;
  std::map<std::size_t, Link> links_;  // by node
};

}  // namespace

std::map<std::size_t, Link::Released> connect_mesh(const std::vector<std::string>& names, std::size_t self,
                                                   const std::string& host, Rendezvous& rendezvous) {
  for (int number = 1;; ++number) {
    Attempt attempt(number, names, self, rendezvous);
    std::string own_fault;
    try {
      attempt.connect(host);
    } catch (const Error& error) {
      rendezvous.throw_if_ended();
      own_fault = fmt::format("{}, using {}, reports: {}", names[self], host, error.what());
    }
    const std::string fault = attempt.first_fault(own_fault);
    if (fault.empty()) return attempt.release();
    if (number == kAttempts) {
      fail("the nodes cannot connect to each other (see GLOO_SOCKET_IFNAME, and any firewall); {}", fault);
    }
    log::warning("Connecting the nodes again; {}", fault);
  }
}

}  // namespace moesaic::comm
