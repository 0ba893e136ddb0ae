#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/http/http.h"

namespace moesaic {

// Says how a request wants its reply to be framed.
struct Framing {
  bool keep_alive = false;
  bool chunked = false;  // HTTP/1.0 has no chunks, so there a stream ends with its connection.
  bool omit_body = false;
  HttpHeaders added_headers;

  // A head is a status line and headers.
  static std::string continue_head();
  std::string whole_head(const HttpResponse& response) const;
  std::string stream_head(std::string_view content_type) const;

  std::string stream_part(std::string_view bytes) const;
  std::string stream_end() const;
};

// The next bytes of a reply. A streamed token leaves `more` empty, and so allocates no list.
struct ReplyBytes {
  std::string first;
  std::vector<std::string> more;
  bool last = false;
};

// Turns a reply into the bytes of HTTP/1.1 on the caller's thread, which spares the I/O thread.
class WireResponder final : public HttpResponder {
 public:
  using Sink = std::function<void(ReplyBytes)>;

  // `log_entry` lacks only the status. If it is empty, nothing is logged. Every byte that goes to the sink is
  // added to `memory`, for the receiver to remove.
  WireResponder(Sink sink, Framing framing, std::string log_entry, std::shared_ptr<MemoryLease> memory)
      : sink_(std::move(sink)),
        framing_(std::move(framing)),
        log_entry_(std::move(log_entry)),
        memory_(std::move(memory)) {}

  void add_headers(const HttpHeaders& headers) override;
  void send(HttpResponse response) override;
  void open_stream(std::string_view content_type, std::string_view keep_alive) override;
  void write(std::string_view bytes) override;
  void close_stream(std::string_view last_bytes) override;

  // Returns the bytes of a keep-alive, which may go between any two parts of a stream, or nothing unless a
  // stream has opened. It may be called from another thread.
  std::string keep_alive_bytes() const;

 private:
  void send_unrefused(ReplyBytes bytes);
  void log_status(int status) const;

  const Sink sink_;
  Framing framing_;
  const std::string log_entry_;
  const std::shared_ptr<MemoryLease> memory_;
  std::string_view keep_alive_;  // It is set before `streaming_`.
  std::atomic<bool> streaming_{false};
};

}  // namespace moesaic
