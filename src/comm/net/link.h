#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "comm/net/sockets.h"
#include "comm/net/tls_session.h"
#include "core/io/descriptor.h"

namespace moesaic::comm {

// A connection between two nodes that carries frames over TLS. It advances while its socket's io_context
// runs. Destroying it closes the socket, and no callback comes after that.
class Link {
 public:
  // Says why no more frames will come.
  struct Failure {
    enum class Kind { Closed, WrongKey, Tls, BadFrame };

    Kind kind = Kind::Closed;
    std::string reason;
  };

  // The parts of an established link, for another protocol to go on with.
  struct Released {
    Descriptor socket;  // non-blocking
    TlsSession session;
  };

  // Gets a frame's body, which is valid during the call, or nothing once the link has a failure(). After a
  // frame it may call receive() again, or destroy the link.
  using Receiver = std::function<void(std::optional<std::string_view> body)>;

  explicit Link(Socket socket);
  Link(Link&&) noexcept = default;
  Link& operator=(Link&& other) noexcept;
  ~Link();

  // Begins the handshake; no receive() may be waiting. A frame that was received before this came in the
  // clear, and any bytes that came behind it are dropped.
  void start_tls(TlsSession::Role role, std::string key);

  // Queues a frame. Nothing leaves before the other end has proved that it has the key. A write that fails
  // shows as a failure(), once whatever the other end said last has been received.
  void send(std::string body);
  // Calls `receiver` once, and never from within this call. It replaces a receiver that is waiting.
  void receive(std::size_t max_body_bytes, Receiver receiver);
  // Runs the context until the next frame comes. Returns nothing on a failure(), at the deadline, or once
  // `give_up` returns true.
  std::optional<std::string> await_frame(std::size_t max_body_bytes, Clock::time_point deadline,
                                         const std::function<bool()>& give_up = {});

  // Sends what is queued and nothing more, and drops all input until the other end closes too. Closing at
  // once with bytes unread would reset the connection, and destroy those that are still on their way out.
  void shut_down(std::function<void()> on_closed = {});
  // Both ends must have sent and received all their frames.
  Released release() &&;

  // Says whether the other end has proved that it has the key.
  bool established() const;
  const std::optional<Failure>& failure() const;
  std::size_t unsent_bytes() const;
  // Counts the bytes of unfinished frames too, so it shows that the other end is alive.
  std::size_t received_bytes() const;
  const std::string& local_host() const;
  const std::string& remote_host() const;

 private:
  struct State;
  std::shared_ptr<State> state_;  // Pending operations share it.
};

}  // namespace moesaic::comm
