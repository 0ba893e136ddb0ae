#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>

#include "server/http/http.h"
#include "server/options.h"

namespace moesaic {

struct HttpLimits {
  std::size_t header_bytes = 32 << 10;
  std::size_t header_lines = 256;
  std::size_t body_bytes = 32 << 20;
  std::size_t request_memory_bytes = std::size_t{2} << 30;  // the MemoryBudget that all requests share
  std::size_t unread_bytes = 64 << 20;                      // of one stream, waiting for its client
  std::size_t connections = 16384;
  std::chrono::seconds idle{300};     // between requests
  std::chrono::seconds request{120};  // from a request's first byte to its last
  std::chrono::seconds stall{120};    // while a client takes none of its reply
  std::chrono::seconds silence{0};    // of an event stream, before it gets a keep-alive; 0 sets no limit
};

// HTTP/1.1 on one thread, plain or over TLS.
class HttpServer {
 public:
  // Claims the port, or throws an Error. Port 0 takes a free one. Clients are refused until listen().
  explicit HttpServer(const ServerOptions& options, const HttpLimits& limits = {});
  ~HttpServer();

  std::string url() const;
  int port() const;

  // From here on clients may connect, and SIGINT and SIGTERM end run() instead of the process.
  void listen();
  // Serves on the calling thread until one of those signals, then frees the port and lets the open requests
  // finish. A second signal, or the end of `shutdown_timeout`, interrupts them.
  void run(HttpHandler handler);
  // Ends run(), now or once it starts, as a signal does with no `shutdown_timeout`. Any thread may call this.
  void stop();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace moesaic
