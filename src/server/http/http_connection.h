#pragma once

#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <chrono>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "server/http/budgeted_body.h"
#include "server/http/client_stream.h"
#include "server/http/http_server.h"
#include "server/http/tls.h"
#include "server/http/wire_responder.h"

namespace moesaic {

class HttpConnection;

// The state that a server's connections share. Only the I/O thread touches it.
struct HttpServerState {
  using Connections = std::list<std::shared_ptr<HttpConnection>>;

  std::size_t connections() const { return busy.size() + idle.size(); }

  HttpLimits limits;
  MemoryBudget budget;
  std::optional<TlsContext> tls;
  bool access_log = false;
  HttpHandler handler;
  // A connection is busy from when it has sent a body that the handler wanted until it has its reply. The
  // others, which anyone can open, are in the order in which they make room for new ones.
  Connections busy;
  Connections idle;
  bool draining = false;
};

std::string host_and_port(const boost::asio::ip::tcp::endpoint& endpoint);

// One client of an HttpServer. A read is pending even while a request is being answered, which is how a
// disconnect is seen at once. A failed allocation refuses the request, or else closes the connection.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  using Clock = std::chrono::steady_clock;

  HttpConnection(ClientStream::Socket socket, HttpServerState& server)
      : stream_(std::move(socket)), server_(server) {}

  // Joins the server's connections. With `server_is_full`, the client only gets a 503.
  void start(bool server_is_full);
  void check_deadline(Clock::time_point now);
  // Says whether an idle connection has had its last reply, or has sent next to nothing for a while.
  bool can_make_room(Clock::time_point now) const;
  void close_if_unused();
  void interrupt();
  void close();

 private:
  enum class Phase { Idle, Receiving, Answering, Lingering, Closed };

  template <typename Work>
  void guard(Work work);
  void enter(Phase phase, std::optional<std::chrono::seconds> limit);
  void move_to(HttpServerState::Connections& list, HttpServerState::Connections::iterator place);

  void note_activity();
  void await_request();
  void read();
  void on_read(boost::system::error_code fault, std::size_t size);
  void parse();
  void parse_some();
  void note_head();
  void take_head();
  void take_body();
  void dispatch(bool whole);

  void refuse(boost::system::error_code fault);
  void refuse(int status, const std::string& reason);
  void hang_up(std::string last_bytes);
  void enqueue(ReplyBytes bytes);
  void keep_stream_alive(Clock::time_point now);
  void take_next_bytes();
  void write();
  void finish_reply();
  void linger();
  void release_request();

  ClientStream stream_;
  HttpServerState& server_;
  HttpServerState::Connections* list_ = nullptr;
  HttpServerState::Connections::iterator place_;
  boost::asio::ip::tcp::endpoint client_;
  Phase phase_ = Phase::Idle;
  Clock::time_point deadline_;
  Clock::time_point idle_since_;
  std::size_t body_bytes_at_idle_since_ = 0;

  std::array<char, 16 << 10> read_buffer_;  // A pending read cannot use `input_`, which parsing moves.
  bool reading_ = false;
  boost::beast::flat_buffer input_;
  std::optional<boost::beast::http::request_parser<BudgetedBody>> parser_;
  HttpRequest request_;  // The request has no body until it is dispatched.

  std::shared_ptr<WireResponder> responder_;
  std::optional<Clock::time_point> silent_since_;  // when the responder last passed bytes on
  bool keep_alive_ = false;
  // The lease covers what the responder has sent and `queued_` still holds.
  std::shared_ptr<MemoryLease> reply_memory_;
  std::deque<std::string> queued_;
  std::size_t queued_bytes_ = 0;
  std::size_t taken_ = 0;  // bytes of the first block in `queued_`
  std::string sending_;    // The buffer is empty unless a write is pending.
  std::size_t sent_ = 0;
  bool reply_complete_ = false;
};

}  // namespace moesaic
