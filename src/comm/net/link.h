#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "comm/net/frame.h"
#include "comm/net/tls_stream.h"

namespace moesaic::comm {

// A TLS connection that carries frames. Nothing here blocks.
class Link {
 public:
  explicit Link(TlsStream stream) : stream_(std::move(stream)) {}

  const TlsStream& stream() const { return stream_; }
  const Descriptor& socket() const { return stream_.socket(); }
  // For another protocol to go on with, once both ends have sent and received all their frames.
  TlsStream release() && { return std::move(stream_); }
  // The events after which there is something to flush() or receive().
  pollfd events() const;

  // Writes what the socket takes now, and keeps the rest for flush(). Nothing leaves before the other end has
  // proved that it has the key. A failure shows as closed(), once whatever the other end said last has been
  // received.
  void send(const Frame& frame);
  void flush();
  std::size_t unsent_bytes() const { return unwritten_bytes_ + stream_.unsent_bytes(); }

  // Reads some of what has come, and says whether any of it was authentic. It also advances the handshake.
  bool receive();
  // Of the bytes received. Throws as parse_frame() does.
  std::optional<Frame> next_frame(std::size_t max_body_bytes);
  bool closed() const { return stream_.closed(); }

 private:
  TlsStream stream_;
  std::deque<std::string> outgoing_;
  std::size_t written_ = 0;  // of the first of them
  std::size_t unwritten_bytes_ = 0;
  std::string incoming_;
  std::size_t parsed_ = 0;
};

}  // namespace moesaic::comm
