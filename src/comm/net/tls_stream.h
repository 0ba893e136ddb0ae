#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "comm/net/sockets.h"

namespace moesaic::comm {

inline constexpr std::size_t kKeyBytes = 32;

std::string random_key();

// A TLS 1.3 connection whose ends prove to each other that they have the same pre-shared key. An ephemeral
// exchange gives each connection and direction keys of its own. Nothing here blocks.
class TlsStream {
 public:
  enum class Role { Client, Server };

  // The handshake advances during read(), which a client must call first.
  TlsStream(Descriptor socket, Role role, std::string key);
  TlsStream(TlsStream&&) noexcept;
  TlsStream& operator=(TlsStream&&) noexcept;
  ~TlsStream();

  const Descriptor& socket() const;
  // Whether the other end has proved that it has the key.
  bool established() const;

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
  // Whether read() has the start of a record, and waits for the rest.
  bool within_record() const;

  bool closed() const;
  // Why TLS has closed the stream, or nothing if it has not.
  const std::string& fault() const;
  // Whether that is because the keys differ.
  bool wrong_key() const;

 private:
  struct State;
  std::unique_ptr<State> state_;  // OpenSSL keeps its address
};

}  // namespace moesaic::comm
