#pragma once

#include <cstddef>
#include <memory>
#include <string>

struct ssl_st;

namespace moesaic::comm {

inline constexpr std::size_t kKeyBytes = 32;
inline constexpr std::size_t kTlsRecordBytes = 16 << 10;  // the maximum plain text in one record

std::string random_key();

// OpenSSL's state for one TLS 1.3 connection, whose ends prove to each other that they have the same
// pre-shared key. An ephemeral exchange gives each connection and direction keys of its own. The session
// does no I/O: a Link drives it, and may then hand it on to Gloo.
class TlsSession {
 public:
  enum class Role { Client, Server };

  TlsSession(Role role, std::string key);

  ssl_st* get() const { return session_.get(); }
  // A writer calls this just before it encrypts `bytes`, with no other write under way. From time to time it
  // makes OpenSSL send a key update first.
  void prepare_to_write(std::size_t bytes);

 private:
  std::unique_ptr<std::string> key_;  // OpenSSL keeps its address.
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  std::size_t records_ = 0;  // written with the present key
};

// Both functions interpret one of OpenSSL's error codes. `established` says whether the handshake had ended.
std::string describe_tls_fault(unsigned long code, bool established);
bool is_wrong_key(unsigned long handshake_code);

}  // namespace moesaic::comm
