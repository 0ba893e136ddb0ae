#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/options.h"

struct ssl_ctx_st;
struct ssl_st;

// TLS as a filter over bytes, so that plain and encrypted connections run the same socket code.
namespace moesaic {

class TlsContext {
 public:
  // Empty if `options` ask for no TLS. Throws an Error that names the flag at fault.
  static std::optional<TlsContext> load(const TlsOptions& options);

 private:
  friend class TlsSession;
  std::shared_ptr<ssl_ctx_st> context_;
};

// The server's side of one connection.
class TlsSession {
 public:
  explicit TlsSession(const TlsContext& context);

  // The plain text that `received` completes. No value if the client ended the session or broke its rules.
  std::optional<std::string> decrypt(std::string_view received);
  // These two do nothing until the handshake is done.
  void encrypt(std::string_view text);
  void end();
  // What the calls above have left to be sent.
  std::string take_output();

 private:
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
};

}  // namespace moesaic
