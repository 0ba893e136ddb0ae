#include "server/http_server.h"

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <csignal>
#include <unordered_set>

#include "core/error.h"
#include "core/log.h"
#include "server/plain_replies.h"
#include "server/tls.h"
#include "server/wire_responder.h"

namespace moesaic {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, Executor>;

// Closing a socket that has unread input resets it, which can destroy the last reply on its way. So the
// input is read and dropped for this long first.
constexpr std::chrono::seconds kLinger{10};
constexpr std::chrono::seconds kDeadlineResolution{1};
// How long the clients of requests that a shutdown interrupts have to take the news.
constexpr std::chrono::seconds kFarewell{2};

class Connection;

// What the connections have in common. Only the I/O thread touches it.
struct Site {
  HttpLimits limits;
  std::optional<TlsContext> tls;
  bool access_log = false;
  HttpHandler handler;
  std::unordered_set<std::shared_ptr<Connection>> connections;
  std::size_t open_request_bytes = 0;
  bool draining = false;
};

std::string host_and_port(const tcp::endpoint& endpoint) {
  const std::string host = endpoint.address().to_string();
  return fmt::format("{}:{}", endpoint.address().is_v6() ? '[' + host + ']' : host, endpoint.port());
}

// A name with both kinds of address, as localhost often is, stands for the IPv4 one, as in vLLM.
tcp::endpoint resolve(asio::io_context& context, const ServerOptions& options) {
  const auto found =
      tcp::resolver(context).resolve(options.host, std::to_string(options.port), tcp::resolver::passive);
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry;
  }
  return *found.begin();
}

// A read is pending even while a request is being answered, which is how a disconnect is seen at once.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, Site& site) : socket_(std::move(socket)), site_(site) {}

  void start() {
    error_code ignored;  // a client that has already gone shows in the first read
    socket_.set_option(tcp::no_delay(true), ignored);
    client_ = socket_.remote_endpoint(ignored);
    if (site_.tls) tls_.emplace(*site_.tls);
    await_request();
    if (site_.connections.size() > site_.limits.connections) refuse(503, "too many open connections");
  }

  void enqueue(std::string_view bytes, bool last) {
    if (phase_ == Phase::Closed) return;
    reply_complete_ = last;
    if (!tls_) return transmit(bytes);
    tls_->encrypt(bytes);
    if (last && (!keep_alive_ || site_.draining)) tls_->end();
    transmit(tls_->take_output());
  }

  void close_if_unused() {
    if (phase_ == Phase::Idle || phase_ == Phase::Lingering) close();
  }

  void interrupt() {
    if (phase_ == Phase::Receiving) return refuse(503, "the server is shutting down");
    if (responder_) responder_->interrupt(Interruption::Shutdown);
  }

  void check_deadline(Clock::time_point now) {
    if (now < deadline_) return;
    if (phase_ != Phase::Receiving) return close();
    refuse(408, fmt::format("the request did not arrive within {} seconds", site_.limits.request.count()));
  }

  void close() {
    if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
    error_code ignored;
    socket_.close(ignored);
    if (responder_) responder_->interrupt(Interruption::Disconnect);
    release_request();
    site_.connections.erase(shared_from_this());
    if (site_.draining && site_.connections.empty()) socket_.get_executor().context().stop();
  }

 private:
  enum class Phase { Idle, Receiving, Answering, Lingering, Closed };

  void enter(Phase phase, std::optional<std::chrono::seconds> limit) {
    phase_ = phase;
    deadline_ = limit ? Clock::now() + *limit : Clock::time_point::max();
  }

  void await_request() {
    enter(Phase::Idle, site_.limits.idle);
    parser_.emplace();
    parser_->header_limit(static_cast<std::uint32_t>(site_.limits.header_bytes));
    parser_->body_limit(site_.limits.body_bytes);
    parse();
    read();
  }

  void read() {
    // Requests that a client sends ahead wait in its socket, beyond one header's worth.
    if (reading_ || input_.size() > site_.limits.header_bytes) return;
    reading_ = true;
    socket_.async_read_some(asio::buffer(chunk_),
                            [self = shared_from_this()](error_code fault, std::size_t size) {
                              self->reading_ = false;
                              if (fault || self->phase_ == Phase::Closed) return self->close();
                              self->received({self->chunk_.data(), size});
                            });
  }

  void received(std::string_view bytes) {
    if (phase_ != Phase::Lingering) tls_ ? decrypt(bytes) : take_in(bytes);
    read();
  }

  void decrypt(std::string_view bytes) {
    const std::optional<std::string> text = tls_->decrypt(bytes);
    if (!text && phase_ == Phase::Answering) return close();
    if (!text) return hang_up("");  // which still sends the alert that says why
    if (const std::string answer = tls_->take_output(); !answer.empty()) transmit(answer);
    take_in(*text);
  }

  void take_in(std::string_view bytes) {
    input_.commit(asio::buffer_copy(input_.prepare(bytes.size()), asio::buffer(bytes)));
    parse();
  }

  void parse() {
    if (phase_ == Phase::Idle && input_.size() > 0) enter(Phase::Receiving, site_.limits.request);
    while (phase_ == Phase::Receiving && input_.size() > 0) {
      const bool in_header = !parser_->is_header_done();
      error_code fault;
      const std::size_t used = parser_->put(input_.data(), fault);
      input_.consume(used);
      request_bytes_ += used;
      site_.open_request_bytes += used;

      if (fault == http::error::need_more && input_.size() <= site_.limits.header_bytes) return;
      if (fault) return refuse(fault);
      // Requests without a body still pass, so that /health keeps answering.
      if (!in_header && site_.open_request_bytes > site_.limits.open_request_bytes) {
        return refuse(503, "the server holds too many large requests; try again later");
      }
      if (parser_->is_done()) return dispatch();
      if (in_header && boost::beast::iequals(parser_->get()[http::field::expect], "100-continue")) {
        enqueue("HTTP/1.1 100 Continue\r\n\r\n", false);
      }
    }
  }

  void dispatch() {
    auto message = parser_->release();
    const std::string_view target = message.target();
    HttpRequest request{.method = message.method_string(),
                        .path = std::string(target.substr(0, target.find('?'))),
                        .body = std::move(message.body()),
                        .arrived = Clock::now()};
    for (const auto& field : message) request.headers.emplace_back(field.name_string(), field.value());

    const bool modern = message.version() >= 11;
    keep_alive_ = modern && message.keep_alive() && !site_.draining;
    responder_ = std::make_shared<WireResponder>(
        outlet(), Framing{keep_alive_, modern, request.method == "HEAD"}, log_entry(request));
    enter(Phase::Answering, std::nullopt);
    site_.handler(std::move(request), responder_);
  }

  // Takes bytes from any thread to the I/O thread.
  WireResponder::Outlet outlet() {
    return [executor = socket_.get_executor(), weak = weak_from_this()](std::string bytes, bool last) {
      asio::post(executor, [weak, bytes = std::move(bytes), last] {
        if (const auto connection = weak.lock()) connection->enqueue(bytes, last);
      });
    };
  }

  // Without the query, which may hold a secret.
  std::string log_entry(const HttpRequest& request) const {
    if (!site_.access_log) return {};
    return fmt::format("{} - {:?}", host_and_port(client_),
                       fmt::format("{:.20} {:.200}", request.method, request.path));
  }

  void refuse(error_code fault) {
    if (fault == http::error::body_limit) {
      refuse(413, fmt::format("the request body is over {} bytes", site_.limits.body_bytes));
    } else if (fault == http::error::header_limit || fault == http::error::need_more) {
      refuse(431, fmt::format("the request headers are over {} bytes", site_.limits.header_bytes));
    } else {
      refuse(400, fmt::format("invalid HTTP: {}", fault.message()));
    }
  }

  void refuse(int status, const std::string& reason) {
    if (site_.access_log) log::info("{} - {} {}", host_and_port(client_), reason, status);
    hang_up(Framing{}.whole(error_reply(ApiError(status, reason))));
  }

  void hang_up(std::string_view last_bytes) {
    keep_alive_ = false;
    parser_.reset();
    enter(Phase::Answering, site_.limits.stall);
    enqueue(last_bytes, true);
  }

  void transmit(std::string_view bytes) {
    if (queued_.size() > site_.limits.unread_bytes) return close();
    queued_ += bytes;
    if (sending_.empty()) write();
  }

  void write() {
    if (sent_ == sending_.size()) {
      sending_ = std::exchange(queued_, {});
      sent_ = 0;
    }
    if (phase_ == Phase::Answering) {
      enter(phase_, sending_.empty() ? std::nullopt : std::optional(site_.limits.stall));
    }
    if (sending_.empty()) {
      if (std::exchange(reply_complete_, false)) finish_reply();
      return;
    }
    socket_.async_write_some(asio::buffer(sending_) + sent_,
                             [self = shared_from_this()](error_code fault, std::size_t size) {
                               if (fault || self->phase_ == Phase::Closed) return self->close();
                               self->sent_ += size;
                               self->write();
                             });
  }

  void finish_reply() {
    release_request();
    if (site_.draining) return close();
    if (keep_alive_) return await_request();
    error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    enter(Phase::Lingering, kLinger);
    input_.clear();
    read();
  }

  void release_request() {
    responder_.reset();
    site_.open_request_bytes -= std::exchange(request_bytes_, 0);
  }

  Socket socket_;
  Site& site_;
  tcp::endpoint client_;
  std::optional<TlsSession> tls_;
  Phase phase_ = Phase::Idle;
  Clock::time_point deadline_;

  std::array<char, 16 << 10> chunk_;  // the pending read's own, as parsing moves `input_`
  bool reading_ = false;
  boost::beast::flat_buffer input_;
  std::optional<http::request_parser<http::string_body>> parser_;
  std::size_t request_bytes_ = 0;

  std::shared_ptr<HttpResponder> responder_;
  bool keep_alive_ = false;
  std::string sending_;  // not empty exactly while a write is pending
  std::size_t sent_ = 0;
  std::string queued_;
  bool reply_complete_ = false;
};

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const ServerOptions& options, const HttpLimits& limits)
      : shutdown_timeout_(options.shutdown_timeout),
        site_{.limits = limits, .tls = TlsContext::load(options.tls), .access_log = options.access_log} {
    try {
      const tcp::endpoint wanted = resolve(context_, options);
      acceptor_.open(wanted.protocol());
      acceptor_.set_option(asio::socket_base::reuse_address(true));
      acceptor_.bind(wanted);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& fault) {
      fail("cannot listen on --host {} --port {}: {}", options.host, options.port, fault.code().message());
    }
  }

  const tcp::endpoint& endpoint() const { return endpoint_; }
  bool encrypts() const { return site_.tls.has_value(); }

  void listen() {
    error_code fault;
    acceptor_.listen(asio::socket_base::max_listen_connections, fault);
    if (fault) fail("cannot listen on --port {}: {}", endpoint_.port(), fault.message());
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
  }

  void run(HttpHandler handler) {
    site_.handler = std::move(handler);
    await_signal();
    tick();
    context_.run();

    signals_.clear();  // so that a further signal ends a slow shutdown
    for (const auto& connection : connections()) connection->close();
  }

  void stop() {
    asio::post(context_, [this] {
      if (!site_.draining) return drain(std::chrono::seconds(0));
      if (!interrupted_) interrupt();
    });
  }

 private:
  // A copy, since closing a connection removes it.
  std::vector<std::shared_ptr<Connection>> connections() const {
    return {site_.connections.begin(), site_.connections.end()};
  }

  void await_signal() {
    signals_.async_wait([this](error_code, int) {
      site_.draining ? interrupt() : drain(shutdown_timeout_);
      await_signal();
    });
  }

  void drain(std::chrono::seconds timeout) {
    site_.draining = true;
    drain_deadline_ = Clock::now() + timeout;
    acceptor_.close();
    for (const auto& connection : connections()) connection->close_if_unused();
    log::info("Shutting down; open requests ({}) have {} s to finish", site_.connections.size(),
              timeout.count());
    if (site_.connections.empty()) return context_.stop();
    if (timeout.count() == 0) interrupt();
  }

  void interrupt() {
    if (std::exchange(interrupted_, true)) return context_.stop();
    drain_deadline_ = Clock::now() + kFarewell;
    for (const auto& connection : connections()) connection->interrupt();
  }

  void accept() {
    accepting_ = true;
    acceptor_.async_accept([this](error_code fault, Socket socket) {
      accepting_ = false;
      if (fault || site_.draining) return;  // out of descriptors, say; the next tick tries again
      const auto connection = std::make_shared<Connection>(std::move(socket), site_);
      site_.connections.insert(connection);
      connection->start();
      accept();
    });
  }

  // One sweep for all deadlines spares each streamed token the resetting of a timer.
  void tick() {
    const auto now = Clock::now();
    for (const auto& connection : connections()) connection->check_deadline(now);
    if (now >= drain_deadline_) interrupt();
    if (!accepting_ && !site_.draining) accept();
    ticker_.expires_after(kDeadlineResolution);
    ticker_.async_wait([this](error_code) { tick(); });
  }

  asio::io_context context_{1};
  asio::basic_socket_acceptor<tcp, Executor> acceptor_{context_};
  asio::signal_set signals_{context_};
  asio::steady_timer ticker_{context_};
  tcp::endpoint endpoint_;
  bool accepting_ = false;
  const std::chrono::seconds shutdown_timeout_;
  Clock::time_point drain_deadline_ = Clock::time_point::max();
  bool interrupted_ = false;
  Site site_;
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
