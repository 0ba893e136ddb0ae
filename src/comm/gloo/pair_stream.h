#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "comm/net/link.h"

struct bio_st;

namespace moesaic::comm {

// Carries a GlooPair's bytes over the TLS session that a Link has established. Asio's stream cannot do this
// job: Gloo polls the socket itself and needs calls that never block, and that stream makes one system call
// for each record, where this one makes one for eight.
class PairStream {
 public:
  explicit PairStream(Link::Released link);

  const Descriptor& socket() const { return socket_; }

  // Encrypts as much as there is room for, and returns how much that is. flush() makes room.
  std::size_t write(std::string_view bytes);
  // Sends what the socket takes now, and says whether that was all. A failure shows as closed(), once
  // whatever the other end said last has been read.
  bool flush();
  std::size_t unsent_bytes() const;

  // Takes some of what the socket has, and says whether there was any. Polling the socket does not show
  // those bytes again, so the caller must read() until that returns 0.
  bool receive();
  // Returns only bytes that have been authenticated.
  std::size_t read(std::span<char> to);
  // Says whether read() has the start of a record, and waits for the rest.
  bool within_record() const;

  bool closed() const { return closed_; }
  // Says why TLS has closed the stream, and is empty if it has not.
  const std::string& fault() const { return fault_; }

 private:
  void note_fault();

  Descriptor socket_;
  TlsSession session_;
  std::unique_ptr<bio_st, int (*)(bio_st*)> buffers_;  // the socket's side of a BIO pair
  bool closed_ = false;
  std::string fault_;
};

}  // namespace moesaic::comm
