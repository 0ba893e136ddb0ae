#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// What the routes see of HTTP. Nothing here depends on the transport.
namespace moesaic {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;  // without the query
  HttpHeaders headers;
  std::string body;

  // `name` may be in any case.
  std::optional<std::string_view> header(std::string_view name) const;
};

struct HttpResponse {
  int status = 200;
  std::string body;  // JSON, or empty
  HttpHeaders headers;
};

// Carries one reply back: either send(), or open_stream(), any number of write() and close_stream(). The
// methods may be called from any thread, never block, and do nothing once the client has gone.
class HttpResponder {
 public:
  virtual ~HttpResponder() = default;

  virtual void send(const HttpResponse& response) = 0;

  virtual void open_stream(std::string_view content_type) = 0;
  virtual void write(std::string_view bytes) = 0;
  virtual void close_stream(std::string_view last_bytes) = 0;

  virtual bool connected() const = 0;
  // Called if the connection ends before the reply does, at once if it already has. It must be quick.
  virtual void on_disconnect(std::function<void()> callback) = 0;
};

// Called on the I/O thread, so it must be quick and must not throw.
using HttpHandler = std::function<void(HttpRequest, std::shared_ptr<HttpResponder>)>;

}  // namespace moesaic
