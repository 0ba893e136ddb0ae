#include "server/http/http_server.h"

#include <fcntl.h>

#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>

#include "core/error.h"
#include "core/io/descriptor.h"
#include "core/log.h"
#include "core/memory/allocation_reserve.h"
#include "server/http/http_connection.h"

namespace moesaic {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = HttpConnection::Clock;

constexpr std::chrono::seconds kDeadlineResolution{1};
// The clients of requests that a shutdown interrupts have this long to read the error.
constexpr std::chrono::seconds kInterruptGraceTime{2};
constexpr std::chrono::milliseconds kAcceptPause{10};
constexpr std::chrono::seconds kWarningInterval{10};

// A name with both kinds of address, as localhost often is, stands for the IPv4 one, as in vLLM.
tcp::endpoint resolve(asio::io_context& context, const ServerOptions& options) {
  const auto found = tcp::resolver(context).resolve(options.bound_host(), std::to_string(options.port),
                                                    tcp::resolver::passive);
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry;
  }
  return *found.begin();
}

bool lacks_descriptors(error_code fault) { return fault.value() == EMFILE || fault.value() == ENFILE; }

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const ServerOptions& options, const HttpLimits& limits)
      : shutdown_timeout_(options.shutdown_timeout),
        state_{.limits = limits,
               .budget = MemoryBudget(limits.request_memory_bytes),
               .tls = TlsContext::load(options.tls),
               .access_log = options.access_log} {
    try {
      const tcp::endpoint wanted = resolve(context_, options);
      acceptor_.open(wanted.protocol());
      acceptor_.set_option(asio::socket_base::reuse_address(true));
      acceptor_.bind(wanted);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& fault) {
      fail("cannot listen on --host {} --port {}: {}", options.bound_host(), options.port,
           fault.code().message());
    }
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }
  bool encrypts() const { return state_.tls.has_value(); }

  void listen() {
    error_code fault;
    acceptor_.listen(asio::socket_base::max_listen_connections, fault);
    if (fault) fail("cannot listen on --port {}: {}", endpoint_.port(), fault.message());
    acceptor_.non_blocking(true);
    reserve_spare_descriptor();
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
  }

  void run(HttpHandler handler) {
    state_.handler = std::move(handler);
    await_signal();
    while (!context_.stopped()) {
      try {
        if (!ticking_) tick();
        context_.run();
      } catch (const std::bad_alloc&) {
        continue;  // One handler is lost. The next tick resumes accepting, and closes what has been aborted.
      }
    }

    signals_.clear();  // A further signal now ends a slow shutdown.
    for_each_connection([](HttpConnection& connection) { connection.close(); });
  }

  void stop() {
    asio::post(context_, [this] {
      if (!state_.draining) return drain(std::chrono::seconds(0));
      if (!interrupted_) interrupt();
    });
  }

 private:
  // The lists are copied, since a visit may take a connection out of its list.
  template <typename Visit>
  void for_each_connection(Visit visit) {
    std::vector<std::shared_ptr<HttpConnection>> all(state_.busy.begin(), state_.busy.end());
    all.insert(all.end(), state_.idle.begin(), state_.idle.end());
    for (const auto& connection : all) visit(*connection);
  }

  void await_signal() {
    signals_.async_wait([this](error_code, int) {
      state_.draining ? interrupt() : drain(shutdown_timeout_);
      await_signal();
    });
  }

  void drain(std::chrono::seconds timeout) {
    state_.draining = true;
    drain_deadline_ = Clock::now() + timeout;
    acceptor_.close();
    for_each_connection([](HttpConnection& connection) { connection.close_if_unused(); });
    log::info("Shutting down; open requests ({}) have {} s to finish", state_.connections(), timeout.count());
    if (state_.connections() == 0) return context_.stop();
    if (timeout.count() == 0) interrupt();
  }

  void interrupt() {
    if (std::exchange(interrupted_, true)) return context_.stop();
    drain_deadline_ = Clock::now() + kInterruptGraceTime;
    for_each_connection([](HttpConnection& connection) { connection.interrupt(); });
  }

  // accept() fails for want of a descriptor even when no client waits, so it is called only when one does.
  void await_client() {
    if (state_.draining) return;
    acceptor_.async_wait(tcp::acceptor::wait_read, [this](error_code) {
      accepting_ = false;
      if (state_.draining) return;
      accept() ? await_client() : pause_accepting();
    });
    accepting_ = true;
  }

  void pause_accepting() {
    accept_pause_.expires_after(kAcceptPause);
    accept_pause_.async_wait([this](error_code) {
      accepting_ = false;
      await_client();
    });
    accepting_ = true;
  }

  // One descriptor is kept so that, when the process has no other, a client can still be told so.
  void reserve_spare_descriptor() {
    if (!spare_) spare_ = Descriptor(open("/", O_PATH | O_CLOEXEC));
  }

  // Returns false if the client must wait a moment.
  bool accept() {
    reserve_spare_descriptor();
    error_code fault;
    ClientStream::Socket socket = acceptor_.accept(context_, fault);
    bool full = false;
    if (lacks_descriptors(fault)) {
      warn_of_limit("all the descriptors that the system allows (see ulimit -n)");
      if (make_room()) return true;
      if (!spare_) return false;
      spare_ = Descriptor();
      socket = acceptor_.accept(context_, fault);
      full = true;
    }
    if (fault) return fault == asio::error::would_block;
    if (state_.connections() >= state_.limits.connections) {
      warn_of_limit("as many connections as it takes");
      while (state_.connections() >= state_.limits.connections && make_room()) continue;
      full |= state_.connections() >= state_.limits.connections;
    }
    std::make_shared<HttpConnection>(std::move(socket), state_)->start(full);
    return true;
  }

  // Closes an idle connection, if one can go.
  bool make_room() {
    if (state_.idle.empty() || !state_.idle.front()->can_make_room(Clock::now())) return false;
    state_.idle.front()->close();
    return true;
  }

  void warn_of_limit(std::string_view limit) {
    if (Clock::now() < next_warning_) return;
    next_warning_ = Clock::now() + kWarningInterval;
    log::warning("With {} connections, the server has {}: idle ones are closed, or else new ones get a 503",
                 state_.connections(), limit);
  }

  // One sweep for all deadlines spares each streamed token the resetting of a timer.
  void tick() {
    ticking_ = false;
    ticker_.expires_after(kDeadlineResolution);
    ticker_.async_wait([this](error_code) { tick(); });
    ticking_ = true;

    refill_allocation_reserve();
    const auto now = Clock::now();
    for_each_connection([&](HttpConnection& connection) { connection.check_deadline(now); });
    if (now >= drain_deadline_) interrupt();
    if (!accepting_) await_client();
  }

  asio::io_context context_{1};
  asio::basic_socket_acceptor<tcp, asio::io_context::executor_type> acceptor_{context_};
  asio::signal_set signals_{context_};
  asio::steady_timer ticker_{context_};
  asio::steady_timer accept_pause_{context_};
  tcp::endpoint endpoint_;
  Descriptor spare_;
  Clock::time_point next_warning_;
  bool ticking_ = false;
  bool accepting_ = false;
  const std::chrono::seconds shutdown_timeout_;
  Clock::time_point drain_deadline_ = Clock::time_point::max();
  bool interrupted_ = false;
  HttpServerState state_;
};

HttpServer::HttpServer(const ServerOptions& options, const HttpLimits& limits)
    : listener_(std::make_unique<Listener>(options, limits)) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  return fmt::format("{}://{}", listener_->encrypts() ? "https" : "http",
                     host_and_port(listener_->endpoint()));
}

int HttpServer::port() const { return listener_->endpoint().port(); }

void HttpServer::listen() { listener_->listen(); }

void HttpServer::run(HttpHandler handler) { listener_->run(std::move(handler)); }

void HttpServer::stop() { listener_->stop(); }

}  // namespace moesaic
