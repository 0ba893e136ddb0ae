#include "comm/net/link.h"

#include <algorithm>
#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <deque>
#include <utility>

#include "comm/net/frame.h"
#include "core/error.h"

namespace moesaic::comm {

namespace asio = boost::asio;
using boost::system::error_code;

struct Link::State : std::enable_shared_from_this<State> {
  explicit State(Socket connected) : socket(std::move(connected)) {}

  // Small pieces are joined, so that they share a TLS record and a system call.
  void enqueue(std::string bytes) {
    const std::size_t size = bytes.size();
    const bool last_is_free = outgoing.size() > (writing ? 1U : 0U);
    if (last_is_free && outgoing.back().size() + size <= kTlsRecordBytes) {
      outgoing.back() += bytes;
    } else {
      outgoing.push_back(std::move(bytes));
    }
    unsent_bytes += size;
  }

  void write() {
    if (writing || !established) return;
    if (outgoing.empty()) {
      if (shutting_down) shut_down_socket(Socket::shutdown_send);
      return;
    }
    const auto record = asio::buffer(asio::buffer(outgoing.front()) + written, kTlsRecordBytes);
    session->prepare_to_write(record.size());
    tls->async_write_some(record, [this, self = shared_from_this()](error_code fault, std::size_t size) {
      // After a fault `writing` stays set, and the reader finds the end of the input.
      if (fault) return shut_down_socket(Socket::shutdown_both);
      writing = false;
      unsent_bytes -= size;
      written += size;
      if (written == outgoing.front().size()) {
        outgoing.pop_front();
        written = 0;
      }
      write();
    });
    writing = true;
  }

  void read() {
    if (reading) return;
    auto on_read = [this, self = shared_from_this()](error_code fault, std::size_t size) {
      reading = false;
      if (fault) note_failure(fault);
      if (parsed > 0) incoming = incoming.substr(std::exchange(parsed, 0));
      if (!shutting_down) incoming.append(read_buffer.data(), size);
      received_bytes += size;
      dispatch();
    };
    if (tls) {
      tls->async_read_some(asio::buffer(read_buffer), std::move(on_read));
    } else {
      socket.async_read_some(asio::buffer(read_buffer), std::move(on_read));
    }
    reading = true;
  }

  // Hands out frames for as long as a receiver asks for them, and reads when it runs out.
  void dispatch() {
    while (receiver) {
      const std::optional<std::string_view> body = shutting_down ? std::nullopt : next_frame();
      if (!body && !failure) return read();
      dispatching = true;
      try {
        std::exchange(receiver, nullptr)(body);
      } catch (...) {
        dispatching = false;
        throw;
      }
      dispatching = false;
    }
  }

  std::optional<std::string_view> next_frame() {
    try {
      const auto body = parse_frame(std::string_view(incoming).substr(parsed), max_body_bytes);
      if (body) parsed += kFrameHeaderBytes + body->size();
      return body;
    } catch (const Error& error) {
      failure = {Failure::Kind::BadFrame, error.what()};
      return std::nullopt;
    }
  }

  void note_failure(error_code fault) {
    if (fault.category() != asio::error::get_ssl_category()) {
      failure = {Failure::Kind::Closed, "it closed the connection"};
      return;
    }
    const auto code = static_cast<unsigned>(fault.value());
    failure = {!established && is_wrong_key(code) ? Failure::Kind::WrongKey : Failure::Kind::Tls,
               describe_tls_fault(code, established)};
  }

  void shut_down_socket(Socket::shutdown_type direction) {
    error_code ignored;
    socket.shutdown(direction, ignored);
  }

  Socket socket;
  std::string local_host;
  std::string remote_host;
  std::optional<TlsSession> session;
  std::optional<asio::ssl::stream<Socket&>> tls;
  bool established = false;
  bool shutting_down = false;
  std::optional<Failure> failure;

  std::deque<std::string> outgoing;
  std::size_t written = 0;  // bytes of the first piece in `outgoing`
  std::size_t unsent_bytes = 0;
  bool writing = false;

  std::array<char, kTlsRecordBytes> read_buffer;
  std::string incoming;
  std::size_t parsed = 0;  // bytes of `incoming` that have been handed out
  std::size_t received_bytes = 0;
  bool reading = false;  // The handshake counts as a read.
  Receiver receiver;
  std::size_t max_body_bytes = 0;
  bool dispatching = false;
};

Link::Link(Socket socket) : state_(std::make_shared<State>(std::move(socket))) {
  error_code ignored;  // A connection that has already ended shows in the first read.
  state_->socket.set_option(asio::ip::tcp::no_delay(true), ignored);
  state_->socket.non_blocking(true, ignored);
  state_->local_host = host_of(state_->socket.local_endpoint(ignored));
  state_->remote_host = host_of(state_->socket.remote_endpoint(ignored));
}

Link& Link::operator=(Link&& other) noexcept {
  std::swap(state_, other.state_);
  return *this;
}

Link::~Link() {
  if (!state_) return;
  state_->receiver = nullptr;
  error_code ignored;
  state_->socket.close(ignored);
}

void Link::start_tls(TlsSession::Role role, std::string key) {
  State& state = *state_;
  state.incoming.clear();
  state.parsed = 0;
  SSL* const session = state.session.emplace(role, std::move(key)).get();
  SSL_up_ref(session);  // The stream frees the session too.
  state.tls.emplace(state.socket, session);
  state.reading = true;
  using Side = asio::ssl::stream_base;
  state.tls->async_handshake(role == TlsSession::Role::Client ? Side::client : Side::server,
                             [self = state_](error_code fault) {
                               self->reading = false;
                               if (fault) self->note_failure(fault);
                               self->established = !fault;
                               self->write();
                               self->dispatch();
                             });
}

void Link::send(std::string body) {
  if (state_->shutting_down) return;
  state_->enqueue(frame_header(body.size()));
  if (!body.empty()) state_->enqueue(std::move(body));
  state_->write();
}

void Link::receive(std::size_t max_body_bytes, Receiver receiver) {
  state_->max_body_bytes = max_body_bytes;
  state_->receiver = std::move(receiver);
  if (!state_->dispatching) asio::post(state_->socket.get_executor(), [self = state_] { self->dispatch(); });
}

std::optional<std::string> Link::await_frame(std::size_t max_body_bytes, Clock::time_point deadline,
                                             const std::function<bool()>& give_up) {
  const auto frame = std::make_shared<std::optional<std::string>>();
  receive(max_body_bytes, [frame](std::optional<std::string_view> body) { *frame = body; });
  run_until(state_->socket.get_executor().context(), deadline,
            [&] { return !state_->receiver || (give_up && give_up()); });
  state_->receiver = nullptr;
  return std::move(*frame);
}

void Link::shut_down(std::function<void()> on_closed) {
  state_->shutting_down = true;
  state_->write();
  receive(0, [on_closed = std::move(on_closed)](std::optional<std::string_view> /*nothing*/) {
    if (on_closed) on_closed();
  });
}

Link::Released Link::release() && {
  state_->tls.reset();
  return {Descriptor(state_->socket.release()), std::move(*state_->session)};
}

bool Link::established() const { return state_->established; }
const std::optional<Link::Failure>& Link::failure() const { return state_->failure; }
std::size_t Link::unsent_bytes() const { return state_->unsent_bytes; }
std::size_t Link::received_bytes() const { return state_->received_bytes; }
const std::string& Link::local_host() const { return state_->local_host; }
const std::string& Link::remote_host() const { return state_->remote_host; }

}  // namespace moesaic::comm
