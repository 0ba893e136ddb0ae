#pragma once

#include <curl/curl.h>

#include <array>
#include <chrono>
#include <memory>
#include <string>

namespace moesaic::hub {

// Owns a libcurl handle for HTTP and HTTPS, which keeps its connection between requests.
class CurlHandle {
 public:
  // An empty token is not sent. libcurl withholds it, and a Cookie header, once a redirect changes the host,
  // port or scheme.
  CurlHandle(std::chrono::seconds connect_timeout, const std::string& bearer_token);
  CurlHandle(const CurlHandle&) = delete;
  CurlHandle& operator=(const CurlHandle&) = delete;

  template <typename Value>
  void set(CURLoption option, Value value) {
    check(option, curl_easy_setopt(curl_.get(), option, value));
  }
  void add_header(const std::string& line);

  CURLcode perform() { return curl_easy_perform(curl_.get()); }

  // These describe the latest request.
  std::string explain(CURLcode code) const;
  long status() const;
  std::string header(const char* name) const;  // empty if the reply has none

 private:
  static void check(CURLoption option, CURLcode code);

  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace moesaic::hub
