#include "comm/cluster/gloo_mesh.h"

#include <gloo/alltoallv.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/address.h>
#include <gloo/transport/tcp/device.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <csignal>
#include <numeric>

#include "comm/cluster/frame.h"
#include "comm/cluster/handshake.h"
#include "core/error.h"
#include "core/log.h"

#ifdef __SANITIZE_THREAD__
// Gloo's thread hands sockets back in a way that TSan follows only if Gloo itself is built for it.
extern "C" const char* __tsan_default_suppressions() { return "race:libgloo.so\n"; }
#endif

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;

constexpr int kAttempts = 3;
// For each step of an attempt. Nothing can wake Gloo while it connects, so this is short.
constexpr std::chrono::milliseconds kConnectTimeout = 5s;
// Gloo waits this many of its timeouts for a connection.
constexpr int kTimeoutsPerConnection = 5;
// Losses are found by heartbeats, so an exchange waits for the slowest step there could be.
constexpr std::chrono::milliseconds kExchangeTimeout = std::chrono::days{365};
constexpr std::chrono::seconds kProbeInterval = 1s;

// The entries of one attempt, as Gloo's store.
class Store : public gloo::rendezvous::Store {
 public:
  Store(Rendezvous& rendezvous, std::string prefix) : rendezvous_(rendezvous), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    rendezvous_.publish(prefix_ + key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    wait({key});
    const std::string value = rendezvous_.await(prefix_ + key);
    return {value.begin(), value.end()};
  }
  using gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) {
      if (!rendezvous_.await_for(prefix_ + key, kConnectTimeout)) fail("a node is late");
    }
  }

 private:
  Rendezvous& rendezvous_;
  std::string prefix_;
};

// What a node first sends to each other one.
struct Greeting {
  char nonce[kNonceBytes];
  sockaddr_storage address;  // the sender's end of their connection
};

void keep_alive(const Descriptor& socket, std::chrono::milliseconds at_least) {
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kProbeInterval.count());
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kProbeInterval.count());
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT,
             static_cast<int>(std::min<std::chrono::milliseconds>(at_least, std::chrono::days{20}).count()));
}

bool is_closed(const Descriptor& socket) {
  pollfd request{socket.get(), POLLRDHUP, 0};
  await_events({&request, 1}, 0s);
  return request.revents != 0;
}

std::chrono::milliseconds time_since_last_packet(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return std::chrono::milliseconds{std::min(info.tcpi_last_data_recv, info.tcpi_last_ack_recv)};
}

// A live link is quiet from one probe to the next.
std::chrono::seconds longest_quiet(std::chrono::seconds silence) { return silence + kProbeInterval; }

// Without the "[file:line] " with which Gloo starts.
std::string message_of(const std::exception& error) {
  std::string_view text = error.what();
  const std::size_t end = text.find("] ");
  if (text.starts_with('[') && end != text.npos) text.remove_prefix(end + 2);
  return printable(text);
}

std::shared_ptr<gloo::transport::Device> open_device(const std::string& host) {
  try {
    gloo::transport::tcp::attr attributes{};
    attributes.hostname = host;
    return gloo::transport::tcp::CreateDevice(attributes);
  } catch (const std::exception& error) {
    fail("Gloo cannot use the address {} (see GLOO_SOCKET_IFNAME): {}", host, message_of(error));
  }
}

std::size_t sum(std::span<const std::size_t> counts) {
  return std::accumulate(counts.begin(), counts.end(), std::size_t{0});
}

}  // namespace

// Shows an exchange's buffers to interrupt() for as long as it lives.
class GlooMesh::InProgress {
 public:
  InProgress(GlooMesh& mesh, gloo::transport::UnboundBuffer* sending,
             gloo::transport::UnboundBuffer* receiving)
      : mesh_(mesh) {
    const std::lock_guard lock(mesh_.mutex_);
    if (mesh_.interrupted_) fail("the exchange was interrupted");
    mesh_.sending_ = sending;
    mesh_.receiving_ = receiving;
  }
  ~InProgress() {
    const std::lock_guard lock(mesh_.mutex_);
    mesh_.sending_ = mesh_.receiving_ = nullptr;
    mesh_.exchange_ended_.notify_all();
  }

  // Gloo returns from an aborted exchange as from a whole one.
  void check_whole() const {
    const std::lock_guard lock(mesh_.mutex_);
    if (mesh_.interrupted_) fail("the exchange was interrupted");
  }

 private:
  GlooMesh& mesh_;
};

GlooMesh::GlooMesh(Options options, Rendezvous& rendezvous)
    : options_(std::move(options)), rendezvous_(rendezvous) {
  std::signal(SIGPIPE, SIG_IGN);  // Gloo writes without MSG_NOSIGNAL
  const std::shared_ptr<gloo::transport::Device> device = open_device(options_.host);
  for (int attempt = 1;; ++attempt) {
    const std::string prefix = fmt::format("gloo/{}/", attempt);
    std::string own_fault;
    try {
      connect(prefix, device);
      greet(prefix);
    } catch (const std::exception& error) {
      own_fault = fmt::format("{}, using {}, reports: {}", options_.names[options_.self], options_.host,
                              message_of(error));
      sockets_.clear();
      context_.reset();
    }
    const std::string fault = first_fault(prefix, own_fault);
    if (fault.empty()) return;
    if (attempt == kAttempts) {
      fail("the nodes cannot connect to each other (see GLOO_SOCKET_IFNAME, and any firewall); {}", fault);
    }
    log::warning("Connecting the nodes again; {}", fault);
  }
}

void GlooMesh::connect(const std::string& prefix, std::shared_ptr<gloo::transport::Device> device) {
  const int nodes = static_cast<int>(options_.names.size());
  const auto context = std::make_shared<gloo::rendezvous::Context>(static_cast<int>(options_.self), nodes);
  context->setTimeout(kConnectTimeout / kTimeoutsPerConnection);
  Store store(rendezvous_, prefix);
  context->connectFullMesh(store, device);
  context_ = context;
}

// Gloo takes the first caller on a port for the node that it expects there, so each proves who it is by a
// nonce.
void GlooMesh::greet(const std::string& prefix) {
  const auto key = [&](std::size_t node) { return fmt::format("{}nonce/{}", prefix, node); };
  const std::size_t nodes = options_.names.size();
  const std::string nonce = make_nonce();
  rendezvous_.publish(key(options_.self), nonce);

  std::vector<Greeting> sent(nodes);
  std::vector<Greeting> received(nodes);
  for (std::size_t node = 0; node < nodes; ++node) {
    if (node == options_.self) continue;
    std::ranges::copy(nonce, sent[node].nonce);
    const gloo::transport::Address& address = context_->getPair(static_cast<int>(node))->address();
    sent[node].address = gloo::transport::tcp::Address(address.bytes()).getSockaddr();
  }
  const std::vector<std::size_t> counts(nodes, sizeof(Greeting));
  exchange(reinterpret_cast<const std::byte*>(sent.data()), counts,
           reinterpret_cast<std::byte*>(received.data()), counts, kConnectTimeout);

  sockets_ = std::vector<Descriptor>(nodes);
  for (std::size_t node = 0; node < nodes; ++node) {
    if (node == options_.self) continue;
    if (!rendezvous_.await_for(key(node), kConnectTimeout) ||
        rendezvous_.await(key(node)) != std::string_view(received[node].nonce, kNonceBytes)) {
      fail("something else answered for {}", options_.names[node]);
    }
    // Gloo sets no keep-alive, misses a connection that ends in the middle of a part, and hides its sockets.
    sockets_[node] = duplicate_connection(sent[node].address, received[node].address);
    if (!sockets_[node]) fail("the connection to {} closed at once", options_.names[node]);
    keep_alive(sockets_[node], 2 * longest_quiet(options_.silence));
  }
}

// The same on every node. Empty if none has a fault.
std::string GlooMesh::first_fault(const std::string& prefix, const std::string& own_fault) {
  const auto key = [&](std::size_t node) { return fmt::format("{}fault/{}", prefix, node); };
  rendezvous_.publish(key(options_.self), own_fault);
  std::string first;
  for (std::size_t node = 0; node < options_.names.size(); ++node) {
    const std::string fault = rendezvous_.await(key(node));
    if (first.empty()) first = printable(fault);
  }
  return first;
}

void GlooMesh::exchange(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                        std::span<const std::size_t> received_bytes, std::chrono::milliseconds timeout) {
  auto input = context_->createUnboundBuffer(const_cast<std::byte*>(sent), sum(sent_bytes));
  auto output = context_->createUnboundBuffer(received, sum(received_bytes));
  gloo::transport::UnboundBuffer* sending = input.get();
  gloo::transport::UnboundBuffer* receiving = output.get();

  gloo::AlltoallvOptions call(context_);
  call.setInput<std::byte>(std::move(input), {sent_bytes.begin(), sent_bytes.end()});
  call.setOutput<std::byte>(std::move(output), {received_bytes.begin(), received_bytes.end()});
  call.setTimeout(timeout);
  const InProgress in_progress(*this, sending, receiving);
  gloo::alltoallv(call);
  in_progress.check_whole();
}

void GlooMesh::all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                          std::span<const std::size_t> received_bytes) {
  try {
    exchange(sent, sent_bytes, received, received_bytes, kExchangeTimeout);
  } catch (const std::exception& error) {
    context_->closeConnections();  // or Gloo's thread would spin on the parts that nobody takes
    throw Error(rendezvous_.diagnose(broken_link().value_or(
        fmt::format("an exchange failed on {}: {}", options_.names[options_.self], message_of(error)))));
  }
}

std::optional<std::string> GlooMesh::broken_link() const {
  for (std::size_t node = 0; node < sockets_.size(); ++node) {
    if (node == options_.self) continue;
    const bool cut = time_since_last_packet(sockets_[node]) > longest_quiet(options_.silence);
    if (!cut && !is_closed(sockets_[node])) continue;
    return fmt::format(
        "the link between {} and {} {}", options_.names[options_.self], options_.names[node],
        cut ? fmt::format("has been silent for {} s", options_.silence.count()) : "has closed");
  }
  return std::nullopt;
}

void GlooMesh::interrupt() {
  std::unique_lock lock(mutex_);
  interrupted_ = true;
  // An abort ends one wait, and an exchange has two for each other node.
  while (sending_ != nullptr) {
    sending_->abortWaitSend();
    receiving_->abortWaitRecv();
    exchange_ended_.wait_for(lock, 1ms);
  }
}

}  // namespace moesaic::comm
