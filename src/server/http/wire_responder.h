#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <string_view>

#include "server/http/http.h"

namespace moesaic {

// How a request wants its reply to be framed.
struct Framing {
  bool keep_alive = false;
  bool chunked = false;
  bool omit_body = false;
  std::string added_headers;

  std::string head(int status, std::string_view headers) const;
  std::string head_of(const HttpResponse& response) const;
  std::string piece(std::string_view bytes) const;
};

// Turns a reply into the bytes of HTTP/1.1, on the caller's thread.
class WireResponder final : public HttpResponder {
 public:
  using Outlet = std::function<void(std::vector<std::string> blocks, bool last)>;

  // `log_entry` lacks only the status. If it is empty, nothing is logged. Every byte that is passed on is
  // added to `memory`, for the receiver to remove.
  WireResponder(Outlet outlet, Framing framing, std::string log_entry, std::shared_ptr<MemoryLease> memory)
      : outlet_(std::move(outlet)),
        framing_(std::move(framing)),
        log_entry_(std::move(log_entry)),
        memory_(std::move(memory)) {}

  void add_headers(const HttpHeaders& headers) override;
  void send(HttpResponse response) override;
  void open_stream(std::string_view content_type) override;
  void write(std::string_view bytes) override;
  void close_stream(std::string_view last_bytes) override;

  // The bytes of a comment, which may go between any two that a stream passes on. Empty unless a stream has
  // opened. It may be called from another thread.
  std::string keep_alive_comment() const;

 private:
  void pass_on(std::string bytes, bool last);
  void log_status(int status) const;

  const Outlet outlet_;
  Framing framing_;
  const std::string log_entry_;
  const std::shared_ptr<MemoryLease> memory_;
  std::atomic<bool> streaming_{false};
};

}  // namespace moesaic
