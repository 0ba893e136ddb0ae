#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/memory/memory_budget.h"

// The routes see HTTP through these types, which do not depend on the transport.
namespace moesaic {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

bool equal_ignoring_case(std::string_view a, std::string_view b);

std::string percent_decoded(std::string_view text);

struct HttpRequest {
  std::string method;
  // The path and the query are as the client wrote them, with their percent signs.
  std::string path;
  std::string query;
  HttpHeaders headers;
  std::string body;
  std::chrono::steady_clock::time_point arrived;
  std::shared_ptr<MemoryAccount> account;  // The account is null if no budget applies.
  MemoryLease body_memory;

  // The handler notes here what the API key allows, so that it hashes the key once.
  struct Access {
    bool authorized = false;
    std::optional<std::size_t> key;  // its index among the server's keys
  };
  std::optional<Access> access;

  // `name` may be in any case.
  std::optional<std::string_view> header(std::string_view name) const;
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";
  HttpHeaders headers;
  bool logged = true;                  // The access log gets a line for the reply.
  std::vector<std::string> more_body;  // These blocks follow `body`, so that a long reply need not be joined.
};

// This comment keeps a stream of server-sent events from being idle, and clients skip it.
inline constexpr std::string_view kKeepAliveComment = ": keep-alive\n\n";

// Says why a reply may not run to its end.
enum class Interruption {
  Disconnect,
  Shutdown,  // The client is still there, and has a moment in which to hear of it.
};

// Carries one reply back: either send(), or open_stream(), any number of write() and close_stream(). The
// methods may be called from any thread, never block, and do nothing once the client has gone.
class HttpResponder {
 public:
  virtual ~HttpResponder() = default;

  // The headers go with whichever reply follows. Only the HttpHandler itself may call this.
  virtual void add_headers(const HttpHeaders& headers) = 0;

  virtual void send(HttpResponse response) = 0;

  // `keep_alive` must be a literal. It is sent whenever the stream has been idle for a while.
  virtual void open_stream(std::string_view content_type, std::string_view keep_alive) = 0;
  // Throws OverBudget if the client is too far behind. The stream can still be closed.
  virtual void write(std::string_view bytes) = 0;
  virtual void close_stream(std::string_view last_bytes) = 0;

  // Has the transport drop the client within a second. It cannot fail, so it is for when no reply can be
  // sent.
  void abort() { aborted_ = true; }
  bool aborted() const { return aborted_; }

  bool connected() const;
  // The callback is called at most once, and at once if the reply has been interrupted already. It must be
  // quick.
  void on_interruption(std::function<void(Interruption)> callback);
  // Only the transport calls this.
  void interrupt(Interruption reason);

 private:
  std::atomic<bool> aborted_{false};
  mutable std::mutex mutex_;
  std::optional<Interruption> interruption_;
  std::function<void(Interruption)> on_interruption_;
};

// These functions are called on the I/O thread, so they must be quick, and must throw nothing but bad_alloc.
struct HttpHandler {
  // Sees each request once its headers are in. Unless it returns true, the request is handled at once, and
  // its body is never stored.
  std::function<bool(HttpRequest&)> wants_body;
  std::function<void(HttpRequest, std::shared_ptr<HttpResponder>)> handle;
  // Words the transport's own refusal of a request, of which only a part may have come.
  std::function<HttpResponse(const HttpRequest&, int status, const std::string& reason)> refusal;
};

}  // namespace moesaic
