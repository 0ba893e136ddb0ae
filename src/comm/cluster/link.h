#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>

#include "comm/cluster/frame.h"
#include "comm/cluster/sockets.h"

namespace moesaic::comm {

// A connection that carries frames. Nothing here blocks.
class Link {
 public:
  explicit Link(Descriptor socket);

  const Descriptor& socket() const { return socket_; }
  // The events after which there is something to flush() or receive().
  pollfd events() const;

  // Writes what the socket takes now, and keeps the rest for flush(). A failure shows as closed(), once
  // whatever the other end said last has been received.
  void send(const Frame& frame);
  void flush();
  std::size_t unsent_bytes() const { return unsent_bytes_; }

  // Reads some of what has come, and says whether there was any.
  bool receive();
  // Of the bytes received. Throws as parse_frame() does.
  std::optional<Frame> next_frame(std::size_t max_body_bytes);
  bool closed() const { return closed_; }

 private:
  Descriptor socket_;
  std::deque<std::string> outgoing_;
  std::size_t written_ = 0;  // of the first of them
  std::size_t unsent_bytes_ = 0;
  std::string incoming_;
  std::size_t parsed_ = 0;
  bool closed_ = false;
};

}  // namespace moesaic::comm
