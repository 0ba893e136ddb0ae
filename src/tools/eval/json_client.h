#pragma once

#include <chrono>
#include <string>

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

  // An empty key is not sent. `timeout` is for each whole exchange.
  JsonClient(const std::string& api_key, std::chrono::seconds timeout);

  // Sends a POST, or a GET if `body` is empty. Throws an Error that opens with the URL if no whole reply
  // comes.
  Reply exchange(const std::string& url, const std::string& body = {});

 private:
  hub::CurlHandle curl_;
};

}  // namespace moesaic
