#include "cli/json_client.h"

#include <curl/curl.h>

#include <array>
#include <new>

#include "core/error.h"

namespace moesaic {
namespace {

constexpr long kConnectSeconds = 10;
constexpr std::size_t kMaxReplyBytes = std::size_t{1} << 30;

std::size_t on_bytes(char* data, std::size_t /*always_one*/, std::size_t size, void* context) noexcept {
  auto& body = *static_cast<std::string*>(context);
  if (body.size() + size > kMaxReplyBytes) return CURL_WRITEFUNC_ERROR;
  body.append(data, size);
  return size;
}

}  // namespace

struct JsonClient::Connection {
  template <typename Value>
  void set(CURLoption option, Value value) const {
    const CURLcode code = curl_easy_setopt(curl.get(), option, value);
    if (code != CURLE_OK) {
      fail("libcurl rejects {}: {}", curl_easy_option_by_id(option)->name, curl_easy_strerror(code));
    }
  }

  std::array<char, CURL_ERROR_SIZE> detail{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl{curl_easy_init(), curl_easy_cleanup};
};

JsonClient::JsonClient(const std::string& api_key, std::chrono::seconds timeout)
    : connection_(std::make_shared<Connection>()) {
  Connection& connection = *connection_;
  if (!connection.curl || !connection.headers) throw std::bad_alloc();
  connection.set(CURLOPT_USERAGENT, "moesaic/" MOESAIC_VERSION);
  connection.set(CURLOPT_PROTOCOLS_STR, "http,https");
  connection.set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  connection.set(CURLOPT_TIMEOUT, long{timeout.count()});
  connection.set(CURLOPT_NOSIGNAL, 1L);
  connection.set(CURLOPT_QUICK_EXIT, 1L);  // or a time-out would still wait for a stuck name lookup
  connection.set(CURLOPT_HTTPHEADER, connection.headers.get());
  connection.set(CURLOPT_WRITEFUNCTION, on_bytes);
  connection.set(CURLOPT_ERRORBUFFER, connection.detail.data());
  if (!api_key.empty()) {
    connection.set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    connection.set(CURLOPT_XOAUTH2_BEARER, api_key.c_str());
  }
}

JsonClient::Reply JsonClient::exchange(const std::string& url, const std::string& body) {
  const Connection& connection = *connection_;
  Reply reply;
  connection.set(CURLOPT_URL, url.c_str());
  connection.set(CURLOPT_WRITEDATA, &reply.body);
  if (body.empty()) {
    connection.set(CURLOPT_HTTPGET, 1L);
  } else {
    connection.set(CURLOPT_POSTFIELDS, body.c_str());
  }
  const CURLcode code = curl_easy_perform(connection.curl.get());
  if (code == CURLE_WRITE_ERROR) fail("{}: the reply is over {} bytes", url, kMaxReplyBytes);
  if (code != CURLE_OK) {
    fail("{}: {}", url, connection.detail[0] != 0 ? connection.detail.data() : curl_easy_strerror(code));
  }
  curl_easy_getinfo(connection.curl.get(), CURLINFO_RESPONSE_CODE, &reply.status);
  return reply;
}

}  // namespace moesaic
