#include "comm/gloo/gloo_mesh.h"

#include <gloo/alltoallv.h>
#include <gloo/context.h>
#include <gloo/transport/tcp/device.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <numeric>

#include "comm/gloo/gloo_pair.h"
#include "comm/gloo/rendezvous.h"
#include "comm/net/frame.h"
#include "core/error.h"
#include "core/io/descriptor.h"

#ifdef __SANITIZE_THREAD__
// Gloo's thread hands sockets back in a way that TSan follows only if Gloo itself is built for it.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "race:libgloo.so\n";
}
#endif

namespace moesaic::comm {
namespace {

using namespace std::chrono_literals;
namespace tcp = gloo::transport::tcp;

// Losses are found by heartbeats, so an exchange waits for the slowest step there could be.
constexpr std::chrono::milliseconds kExchangeTimeout = std::chrono::days{365};
constexpr std::chrono::seconds kProbeInterval = 1s;

// A context whose pairs are already connected.
class ConnectedContext final : public gloo::Context {
 public:
  ConnectedContext(std::shared_ptr<tcp::Device> device, std::shared_ptr<tcp::Context> pairs)
      : Context(pairs->rank, pairs->size) {
    device_ = std::move(device);
    transportContext_ = std::move(pairs);
  }
};

// Runs a job on the device's thread, and waits for it.
void run_on(tcp::Device& device, std::function<void()> job) {
  struct Call final : tcp::Handler {
    void handleEvents(int /*events*/) override {
      device->unregisterDescriptor(event.get(), this);
      std::packaged_task<void()> own = std::move(task);  // The waiter destroys this object.
      own();
    }

    tcp::Device* device = nullptr;
    Descriptor event{eventfd(1, EFD_CLOEXEC)};
    std::packaged_task<void()> task;
  } call;
  call.device = &device;
  call.task = std::packaged_task<void()>(std::move(job));
  std::future<void> done = call.task.get_future();
  device.registerDescriptor(call.event.get(), EPOLLIN, &call);
  done.get();
}

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

void keep_alive(const Descriptor& socket, std::chrono::milliseconds at_least) {
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kProbeInterval.count());
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, kProbeInterval.count());
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT,
             static_cast<int>(std::min<std::chrono::milliseconds>(at_least, std::chrono::days{20}).count()));
}

bool is_closed(const Descriptor& socket) {
  pollfd request{socket.get(), POLLRDHUP, 0};
  return poll(&request, 1, 0) > 0;
}

std::chrono::milliseconds time_since_last_packet(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return std::chrono::milliseconds{std::min(info.tcpi_last_data_recv, info.tcpi_last_ack_recv)};
}

// A live link is quiet from one probe to the next.
std::chrono::seconds longest_quiet(std::chrono::seconds silence_timeout) {
  return silence_timeout + kProbeInterval;
}

// Drops the "[file:line] " with which Gloo starts its messages.
std::string message_of(const std::exception& error) {
  std::string_view text = error.what();
  const std::size_t end = text.find("] ");
  if (text.starts_with('[') && end != text.npos) text.remove_prefix(end + 2);
  return log_safe(text);
}

std::shared_ptr<tcp::Device> open_device(const std::string& host) {
  try {
    tcp::attr attributes{};
    attributes.hostname = host;
    return std::static_pointer_cast<tcp::Device>(tcp::CreateDevice(attributes));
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
  std::signal(SIGPIPE, SIG_IGN);  // Gloo writes without MSG_NOSIGNAL.
  const std::shared_ptr<tcp::Device> device = open_device(options_.host);
  std::map<std::size_t, Link::Released> links =
      connect_mesh(options_.names, options_.self, options_.host, rendezvous_);
  const auto pairs = std::make_shared<tcp::Context>(device, static_cast<int>(options_.self),
                                                    static_cast<int>(options_.names.size()));
  pairs->setTimeout(kExchangeTimeout);
  run_on(*device, [&] {
    for (auto& [node, link] : links) {
      // Gloo sets no keep-alive, and misses a connection that ends in the middle of a part.
      keep_alive(link.socket, 2 * longest_quiet(options_.silence_timeout));
      const int number = static_cast<int>(node);
      auto pair = std::make_unique<GlooPair>(*pairs, *device, number, std::move(link), options_.encrypt);
      connections_[node].pair = pair.get();
      pairs->getPair(number) = std::move(pair);
    }
  });
  context_ = std::make_shared<ConnectedContext>(device, pairs);
}

void GlooMesh::exchange(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                        std::span<const std::size_t> received_bytes) {
  auto input = context_->createUnboundBuffer(const_cast<std::byte*>(sent), sum(sent_bytes));
  auto output = context_->createUnboundBuffer(received, sum(received_bytes));
  gloo::transport::UnboundBuffer* sending = input.get();
  gloo::transport::UnboundBuffer* receiving = output.get();

  gloo::AlltoallvOptions call(context_);
  call.setInput<std::byte>(std::move(input), {sent_bytes.begin(), sent_bytes.end()});
  call.setOutput<std::byte>(std::move(output), {received_bytes.begin(), received_bytes.end()});
  call.setTimeout(kExchangeTimeout);
  const InProgress in_progress(*this, sending, receiving);
  gloo::alltoallv(call);
  in_progress.check_whole();
}

void GlooMesh::all_to_all(const std::byte* sent, std::span<const std::size_t> sent_bytes, std::byte* received,
                          std::span<const std::size_t> received_bytes) {
  try {
    exchange(sent, sent_bytes, received, received_bytes);
  } catch (const std::exception& error) {
    context_->closeConnections();  // Gloo's thread would spin on the parts that nobody takes.
    throw Error(rendezvous_.diagnose(broken_link().value_or(
        fmt::format("an exchange failed on {}: {}", options_.names[options_.self], message_of(error)))));
  }
}

std::string GlooMesh::link_name(std::size_t node) const {
  return fmt::format("the link between {} and {}", options_.names[options_.self], options_.names[node]);
}

std::optional<std::string> GlooMesh::broken_link() const {
  for (const auto& [node, connection] : connections_) {
    const GlooPair& pair = *connection.pair;
    if (const std::string fault = pair.fault(); !fault.empty())
      return fmt::format("{} has failed: {}", link_name(node), fault);
    if (time_since_last_packet(pair.socket()) > longest_quiet(options_.silence_timeout))
      return fmt::format("{} has been silent for {} s", link_name(node), options_.silence_timeout.count());
    if (is_closed(pair.socket())) return link_name(node) + " has closed";
  }
  return std::nullopt;
}

std::optional<std::string> GlooMesh::stalled_link(Clock::time_point now) {
  for (auto& [node, connection] : connections_) {
    const std::uint64_t record = connection.pair->unfinished_record();
    if (std::exchange(connection.unfinished_record, record) != record) connection.unfinished_since = now;
    if (record != 0 && now - connection.unfinished_since > longest_quiet(options_.silence_timeout)) {
      return fmt::format("{} has been silent for {} s in the middle of a TLS record", link_name(node),
                         options_.silence_timeout.count());
    }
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
