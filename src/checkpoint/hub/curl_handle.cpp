#include "checkpoint/hub/curl_handle.h"

#include <new>

#include "core/error.h"

namespace moesaic::hub {

CurlHandle::CurlHandle(std::chrono::seconds connect_timeout, const std::string& bearer_token) {
  if (!curl_) throw std::bad_alloc();
  set(CURLOPT_USERAGENT, "moesaic/" MOESAIC_VERSION);
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_CONNECTTIMEOUT, long{connect_timeout.count()});
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Otherwise a timeout would still wait for a stuck name lookup.
  set(CURLOPT_ERRORBUFFER, detail_.data());
  if (!bearer_token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, bearer_token.c_str());
  }
}

void CurlHandle::add_header(const std::string& line) {
  curl_slist* const first = curl_slist_append(headers_.get(), line.c_str());
  if (first == nullptr) throw std::bad_alloc();
  if (!headers_) headers_.reset(first);
  set(CURLOPT_HTTPHEADER, first);
}

std::string CurlHandle::explain(CURLcode code) const {
  return detail_[0] != '\0' ? detail_.data() : curl_easy_strerror(code);
}

long CurlHandle::status() const {
  long code = 0;
  curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
  return code;
}

std::string CurlHandle::header(const char* name) const {
  curl_header* found = nullptr;
  return curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
}

void CurlHandle::check(CURLoption option, CURLcode code) {
  if (code != CURLE_OK) {
    fail("libcurl rejects {}: {}", curl_easy_option_by_id(option)->name, curl_easy_strerror(code));
  }
}

}  // namespace moesaic::hub
