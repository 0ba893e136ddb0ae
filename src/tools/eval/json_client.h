#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "checkpoint/hub/curl_handle.h"

namespace moesaic {

// Exchanges JSON with an HTTP server. The hub's client does not serve here: it only GETs, follows redirects,
// and drops the body of a refusal.
class JsonClient {
 public:
  struct Reply {
    long status = 0;
    std::string body;
  };
  // Either function may be empty. What one throws ends the exchange, and reaches its caller.
  struct Listener {
    // If the status is 200, this takes the body piece by piece, and the reply's body stays empty.
    std::function<void(std::string_view)> on_body;
    // This is called at least once a second. If it returns false, the exchange ends with a status of 0.
    std::function<bool()> goes_on;
  };

  // An empty key is not sent. `timeout` is for each whole exchange, but starts anew with each piece that a
  // listener takes.
  JsonClient(const std::string& api_key, std::chrono::seconds timeout);

  // Sends a POST, or a GET if `body` is empty. Throws an Error that opens with the URL if no whole reply
  // comes.
  Reply exchange(const std::string& url, const std::string& body = {}, const Listener& listener = {});

 private:
  hub::CurlHandle curl_;
  std::chrono::seconds timeout_;
};

}  // namespace moesaic
