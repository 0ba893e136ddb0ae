#include "server/http/http_connection.h"

#include <boost/asio/post.hpp>

#include "core/log.h"
#include "generate/request_error.h"
#include "server/api_error.h"

namespace moesaic {
namespace {

// Closing a socket that has unread input resets it, which can destroy the last reply on its way. So the
// input is read and dropped for this long first.
constexpr std::chrono::seconds kLinger{10};
// A connection has this long to send a request, or this much more of a body, before it may be closed to make
// room.
constexpr std::chrono::seconds kMinIdleTime{1};
constexpr std::size_t kActivityBytes = 16 << 10;
constexpr std::size_t kSpareConnectionDivisor = 64;
constexpr std::size_t kWriteBytes = 64 << 10;
// The budget always grants a stream this much unread output. A client that keeps reading stays under it.
constexpr std::size_t kAssuredUnreadBytes = 256 << 10;

}  // namespace

namespace http = boost::beast::http;
using boost::system::error_code;

std::string host_and_port(const boost::asio::ip::tcp::endpoint& endpoint) {
  const std::string host = endpoint.address().to_string();
  return fmt::format("{}:{}", endpoint.address().is_v6() ? '[' + host + ']' : host, endpoint.port());
}

template <typename Work>
void HttpConnection::guard(Work work) {
  try {
    if (phase_ != Phase::Closed) work();
  } catch (const std::bad_alloc&) {
    close();
    log::error("A connection was closed, as the process is out of memory");
  }
}

void HttpConnection::start(bool server_is_full) {
  list_ = &server_.idle;
  place_ = list_->insert(list_->end(), shared_from_this());
  guard([&] {
    error_code ignored;  // A client that has already gone shows in the first read.
    stream_.socket().set_option(boost::asio::ip::tcp::no_delay(true), ignored);
    client_ = stream_.socket().remote_endpoint(ignored);
    if (server_.tls) stream_.start_tls(*server_.tls);
    if (!server_is_full) return await_request();
    note_activity();
    refuse(503, "too many open connections");
  });
}

void HttpConnection::check_deadline(Clock::time_point now) {
  guard([&] {
    if (responder_ && responder_->aborted()) return close();
    if (now < deadline_) return keep_stream_alive(now);
    if (phase_ != Phase::Receiving) return close();
    refuse(408, fmt::format("the request did not arrive within {} seconds", server_.limits.request.count()));
  });
}

bool HttpConnection::can_make_room(Clock::time_point now) const {
  return phase_ == Phase::Lingering || now - idle_since_ >= kMinIdleTime;
}

void HttpConnection::close_if_unused() {
  if (phase_ == Phase::Idle || phase_ == Phase::Lingering) close();
}

void HttpConnection::interrupt() {
  guard([&] {
    if (phase_ == Phase::Receiving) return refuse(503, "the server is shutting down");
    if (responder_) responder_->interrupt(Interruption::Shutdown);
  });
}

void HttpConnection::close() {
  if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
  const std::shared_ptr<HttpConnection> self = std::move(*place_);
  list_->erase(place_);
  error_code ignored;
  stream_.socket().close(ignored);
  parser_.reset();
  queued_.clear();
  if (server_.draining && server_.connections() == 0) stream_.socket().get_executor().context().stop();
  if (responder_) responder_->interrupt(Interruption::Disconnect);
  release_request();
}

void HttpConnection::enter(Phase phase, std::optional<std::chrono::seconds> limit) {
  phase_ = phase;
  deadline_ = limit ? Clock::now() + *limit : Clock::time_point::max();
}

void HttpConnection::move_to(HttpServerState::Connections& list,
                             HttpServerState::Connections::iterator place) {
  list.splice(place, *std::exchange(list_, &list), place_);
}

void HttpConnection::note_activity() {
  idle_since_ = Clock::now();
  move_to(server_.idle, server_.idle.end());
}

void HttpConnection::await_request() {
  enter(Phase::Idle, server_.limits.idle);
  note_activity();
  body_bytes_at_idle_since_ = 0;
  input_.shrink_to_fit();
  parser_.emplace();
  parser_->header_limit(static_cast<std::uint32_t>(server_.limits.header_bytes));
  parser_->body_limit(UINT64_MAX);  // A client without a key is told that first.
  parse();
  read();
}

void HttpConnection::read() {
  // Requests that a client sends ahead wait in its socket, beyond one header's worth.
  if (reading_ || phase_ == Phase::Closed || input_.size() > server_.limits.header_bytes) return;
  reading_ = true;
  stream_.read_some(boost::asio::buffer(read_buffer_),
                    [this, self = shared_from_this()](error_code fault, std::size_t size) {
                      reading_ = false;
                      guard([&] { on_read(fault, size); });
                    });
}

void HttpConnection::on_read(error_code fault, std::size_t size) {
  if (fault) {
    // OpenSSL may have sent an alert that says why, which closing at once could destroy.
    const bool between_replies = phase_ == Phase::Idle || phase_ == Phase::Receiving;
    return between_replies && stream_.is_tls_fault(fault) ? hang_up("") : close();
  }
  if (phase_ != Phase::Lingering) {
    input_.commit(boost::asio::buffer_copy(input_.prepare(size), boost::asio::buffer(read_buffer_, size)));
    parse();
  }
  read();
}

void HttpConnection::parse() {
  if (phase_ == Phase::Idle && input_.size() > 0) enter(Phase::Receiving, server_.limits.request);
  try {
    parse_some();
  } catch (const std::bad_alloc&) {
    if (phase_ != Phase::Receiving) throw;
    parser_.reset();
    const ApiError refusal(current_request_error());
    refuse(refusal.status(), refusal.what());
  }
}

void HttpConnection::parse_some() {
  while (phase_ == Phase::Receiving && input_.size() > 0) {
    const bool in_head = !parser_->is_header_done();
    const MemoryAccount::Scope scope(request_.account);
    error_code fault;
    input_.consume(parser_->put(input_.data(), fault));
    // A short line takes many times its size once it is parsed.
    if (in_head && std::cmp_greater(std::ranges::distance(parser_->get()), server_.limits.header_lines))
      return refuse(431, fmt::format("the request has more than {} headers", server_.limits.header_lines));
    if (fault == http::error::need_more && input_.size() <= server_.limits.header_bytes) return;
    if (fault) return refuse(fault);
    if (in_head) take_head();
    if (phase_ == Phase::Receiving) take_body();
  }
}

// Copies as much of the request's head as has been parsed.
void HttpConnection::note_head() {
  const auto& message = parser_->get();
  const std::string_view target = message.target();
  const std::string_view path = target.substr(0, target.find('?'));
  request_ = {.method = message.method_string(),
              .path = std::string(path),
              .query = std::string(target.substr(std::min(path.size() + 1, target.size())))};
  for (const auto& field : message) request_.headers.emplace_back(field.name_string(), field.value());
}

void HttpConnection::take_head() {
  auto& message = parser_->get();
  note_head();
  if (!server_.handler.wants_body(request_)) return dispatch(parser_->is_done());

  const std::size_t announced = parser_->content_length().value_or(0);
  if (announced > server_.limits.body_bytes) return refuse(http::error::body_limit);
  parser_->body_limit(server_.limits.body_bytes);
  request_.account = server_.budget.open_account();
  BudgetedBody::value_type& body = message.body();
  body = {request_.account, parser_->chunked() ? server_.limits.body_bytes : announced,
          MemoryLease(request_.account)};
  body.check_room(announced);
  if (!parser_->is_done() && boost::beast::iequals(message[http::field::expect], "100-continue"))
    enqueue({.first = Framing::continue_head()});
}

void HttpConnection::take_body() {
  if (!parser_->is_done()) {
    const std::size_t bytes = parser_->get().body().text.size();
    if (bytes < body_bytes_at_idle_since_ + kActivityBytes) return;
    body_bytes_at_idle_since_ = bytes;
    return note_activity();
  }
  // A few connections are never busy, so that /health answers however many requests wait.
  if (server_.busy.size() >=
      server_.limits.connections - server_.limits.connections / kSpareConnectionDivisor)
    return refuse(503, "too many open connections");
  move_to(server_.busy, server_.busy.end());
  dispatch(true);
}

// Unless the request is `whole`, its body stays unread, and so no other request can follow it.
void HttpConnection::dispatch(bool whole) {
  auto& message = parser_->get();
  const bool is_http_1_1 = message.version() >= 11;
  keep_alive_ = whole && is_http_1_1 && message.keep_alive() && !server_.draining;
  HttpRequest request = std::exchange(request_, {});
  request.body = std::move(message.body().text);
  request.body_memory = std::move(message.body().memory);
  request.arrived = Clock::now();
  parser_.reset();

  // The sink carries bytes from any thread to the I/O thread.
  const auto sink = [executor = stream_.socket().get_executor(), weak = weak_from_this()](ReplyBytes bytes) {
    boost::asio::post(executor, [weak, bytes = std::move(bytes)]() mutable {
      if (const auto self = weak.lock())
        self->guard([&] {
          self->silent_since_ = Clock::now();
          self->enqueue(std::move(bytes));
        });
    });
  };
  // The entry leaves out the query, which may hold a secret.
  std::string log_entry = server_.access_log
                              ? fmt::format("{} - {:?}", host_and_port(client_),
                                            fmt::format("{:.20} {:.200}", request.method, request.path))
                              : "";
  auto reply_memory = std::make_shared<MemoryLease>(request.account, kAssuredUnreadBytes);
  responder_ = std::make_shared<WireResponder>(
      sink, Framing{keep_alive_, is_http_1_1, request.method == "HEAD"}, std::move(log_entry), reply_memory);
  reply_memory_ = std::move(reply_memory);
  enter(Phase::Answering, std::nullopt);
  server_.handler.handle(std::move(request), responder_);
}

void HttpConnection::refuse(error_code fault) {
  if (fault == http::error::body_limit) {
    refuse(413, fmt::format("the request body is over {} bytes", server_.limits.body_bytes));
  } else if (fault == http::error::header_limit || fault == http::error::need_more) {
    refuse(431, fmt::format("the request headers are over {} bytes", server_.limits.header_bytes));
  } else {
    refuse(400, fmt::format("invalid HTTP: {}", fault.message()));
  }
}

void HttpConnection::refuse(int status, const std::string& reason) {
  if (server_.access_log) log::info("{} - {} {}", host_and_port(client_), reason, status);
  if (parser_ && request_.path.empty()) note_head();
  const HttpResponse refusal = server_.handler.refusal(request_, status, reason);
  hang_up(Framing{}.whole_head(refusal) + refusal.body);
}

void HttpConnection::hang_up(std::string last_bytes) {
  keep_alive_ = false;
  parser_.reset();
  enter(Phase::Answering, server_.limits.stall);
  enqueue({.first = stream_.can_write() ? std::move(last_bytes) : "", .last = true});
}

void HttpConnection::enqueue(ReplyBytes bytes) {
  if (queued_bytes_ > server_.limits.unread_bytes) return close();
  reply_complete_ = bytes.last;
  queued_bytes_ += queued_.emplace_back(std::move(bytes.first)).size();
  for (std::string& block : bytes.more) queued_bytes_ += queued_.emplace_back(std::move(block)).size();
  if (sending_.empty()) write();
}

// Deadlines are checked about once a second, so a keep-alive goes at the check that is nearest to its time.
void HttpConnection::keep_stream_alive(Clock::time_point now) {
  constexpr std::chrono::milliseconds kHalfACheck{500};
  const std::chrono::seconds limit = server_.limits.silence;
  if (limit.count() == 0 || !silent_since_ || now + kHalfACheck < *silent_since_ + limit) return;
  std::string bytes = responder_->keep_alive_bytes();
  if (bytes.empty() || reply_complete_ || !sending_.empty()) return;
  silent_since_ = now;
  reply_memory_->add_regardless(bytes.size());
  enqueue({.first = std::move(bytes)});
}

// Small blocks are joined into one write. A long reply is copied a part at a time, which keeps the I/O thread
// quick for the others.
void HttpConnection::take_next_bytes() {
  sending_.clear();
  sent_ = 0;
  while (!queued_.empty() && sending_.size() < kWriteBytes) {
    const std::string& first = queued_.front();
    const std::string_view part = std::string_view(first).substr(taken_, kWriteBytes);
    sending_ += part;
    taken_ += part.size();
    if (taken_ < first.size()) break;
    queued_bytes_ -= std::exchange(taken_, 0);
    if (reply_memory_) reply_memory_->remove(std::min(first.size(), reply_memory_->bytes()));
    queued_.pop_front();
  }
}

void HttpConnection::write() {
  if (sent_ == sending_.size()) take_next_bytes();
  if (phase_ == Phase::Answering)
    enter(phase_, sending_.empty() ? std::nullopt : std::optional(server_.limits.stall));
  if (sending_.empty()) {
    sending_.shrink_to_fit();
    if (std::exchange(reply_complete_, false)) finish_reply();
    return;
  }
  stream_.write_some(boost::asio::buffer(sending_) + sent_,
                     [this, self = shared_from_this()](error_code fault, std::size_t size) {
                       if (fault) return close();
                       sent_ += size;
                       guard([&] { write(); });
                     });
}

void HttpConnection::finish_reply() {
  release_request();
  if (keep_alive_ && !server_.draining) return await_request();
  enter(Phase::Answering, server_.limits.stall);
  stream_.end_output(
      [this, self = shared_from_this()] { guard([&] { server_.draining ? close() : linger(); }); });
}

void HttpConnection::linger() {
  enter(Phase::Lingering, kLinger);
  move_to(server_.idle, server_.idle.begin());
  input_.clear();
  input_.shrink_to_fit();
  read();
}

void HttpConnection::release_request() {
  request_ = {};
  responder_.reset();
  silent_since_.reset();
  reply_memory_.reset();
}

}  // namespace moesaic
