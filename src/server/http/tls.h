#pragma once

#include <memory>
#include <optional>

#include "server/options.h"

struct ssl_ctx_st;
struct ssl_st;

namespace moesaic {

// The certificate and the settings that the --ssl-* flags give.
class TlsContext {
 public:
  // Returns nothing if `options` ask for no TLS. Throws an Error that names the flag at fault.
  static std::optional<TlsContext> load(const TlsOptions& options);

  // Returns the server's side of one connection, which the caller owns.
  ssl_st* new_session() const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace moesaic
