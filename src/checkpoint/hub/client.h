#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/hub/curl_handle.h"
#include "checkpoint/hub/pacer.h"
#include "checkpoint/hub/settings.h"

namespace moesaic::hub {

struct Reply {
  long status = 0;
  std::string network_fault;  // why the exchange broke off; empty if it ran to its end
  std::string error_code;     // the hub's X-Error-Code header
  std::string error_message;  // its X-Error-Message header
  std::string link;           // the Link header, which leads to a listing's next page
  std::optional<std::chrono::seconds> advised_wait;

  bool ok() const { return network_fault.empty() && (status == 200 || status == 206); }
  bool hub_is_busy() const { return status == 408 || status == 429 || status >= 500; }
  bool is_rate_limit() const { return status == 429 || (status == 503 && advised_wait); }
  std::string fault() const;
};

// Sends HTTP requests to one hub, over a connection that is kept between them. A client belongs to one
// thread.
class Client {
 public:
  // A sink takes the body of a successful reply, piece by piece, with each piece's position in the whole
  // file.
  using Sink = std::function<void(std::uint64_t position, std::string_view bytes)>;

  Client(const Settings& settings, Pacer& pacer);

  // Asks for `path` from byte `offset` on; a server is free to start at 0 instead. Follows redirects. Waits
  // first while the pacer is paused, and throws Stopped once it is stopped. With an `end`, it asks only for
  // the bytes before that one, and hangs up on a server that sends more.
  Reply get(const std::string& path, std::uint64_t offset, std::chrono::seconds silence, const Sink& sink,
            std::optional<std::uint64_t> end = {});

  // Calls Pacer::pause() for a reply that is a rate limit. `subject` is the model or file that was asked for.
  std::optional<std::string> pause(const Reply& reply, const std::string& subject);
  // Sleeps before another attempt, for twice as long after each consecutive failure.
  void back_off(int failures);

  const Settings& settings() const { return settings_; }
  Pacer& pacer() const { return pacer_; }

 private:
  Settings settings_;
  Pacer& pacer_;
  CurlHandle curl_;
};

// Percent-encodes one segment of a URL's path.
std::string escape(std::string_view segment);

}  // namespace moesaic::hub
