#include "tools/eval/json_client.h"

#include <exception>
#include <utility>

#include "core/error.h"

namespace moesaic {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};
constexpr std::size_t kMaxReplyBytes = std::size_t{1} << 30;

// Follows one exchange through libcurl's callbacks, which no exception may cross.
struct JsonTransfer {
  using Clock = std::chrono::steady_clock;

  static std::size_t on_bytes(char* data, std::size_t /*always_one*/, std::size_t size, void* self) noexcept {
    auto& transfer = *static_cast<JsonTransfer*>(self);
    return transfer.attempt([&] { return transfer.take({data, size}); }) ? size : CURL_WRITEFUNC_ERROR;
  }

  static int on_progress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
    auto& transfer = *static_cast<JsonTransfer*>(self);
    return transfer.attempt([&] { return transfer.goes_on(); }) ? 0 : 1;
  }

  bool attempt(auto step) noexcept {
    try {
      return step();
    } catch (...) {
      fault = std::current_exception();
      return false;
    }
  }

  bool take(std::string_view bytes) {
    if (listener.on_body && curl.status() == 200) {
      listener.on_body(bytes);
      start = Clock::now();
    } else {
      if (body.size() + bytes.size() > kMaxReplyBytes)
        fail("{}: the reply is over {} bytes", url, kMaxReplyBytes);
      body += bytes;
    }
    return true;
  }

  bool goes_on() const {
    if (Clock::now() - start > timeout) fail("{}: timed out after {} s (--timeout)", url, timeout.count());
    return !listener.goes_on || listener.goes_on();
  }

  const hub::CurlHandle& curl;
  const std::string& url;
  const JsonClient::Listener& listener;
  std::chrono::seconds timeout;
  Clock::time_point start = Clock::now();
  std::string body;
  std::exception_ptr fault;
};

}  // namespace

JsonClient::JsonClient(const std::string& api_key, std::chrono::seconds timeout)
    : curl_(kConnectTimeout, api_key), timeout_(timeout) {
  curl_.set(CURLOPT_WRITEFUNCTION, JsonTransfer::on_bytes);
  curl_.set(CURLOPT_XFERINFOFUNCTION, JsonTransfer::on_progress);
  curl_.set(CURLOPT_NOPROGRESS, 0L);
  curl_.add_header("Content-Type: application/json");
}

JsonClient::Reply JsonClient::exchange(const std::string& url, const std::string& body,
                                       const Listener& listener) {
  JsonTransfer transfer{curl_, url, listener, timeout_};
  curl_.set(CURLOPT_URL, url.c_str());
  curl_.set(CURLOPT_WRITEDATA, &transfer);
  curl_.set(CURLOPT_XFERINFODATA, &transfer);
  if (body.empty()) {
    curl_.set(CURLOPT_HTTPGET, 1L);
  } else {
    curl_.set(CURLOPT_POSTFIELDS, body.c_str());
  }
  const CURLcode code = curl_.perform();
  if (transfer.fault) std::rethrow_exception(transfer.fault);
  if (code == CURLE_ABORTED_BY_CALLBACK) return {};
  if (code != CURLE_OK) fail("{}: {}", url, curl_.explain(code));
  return {curl_.status(), std::move(transfer.body)};
}

}  // namespace moesaic
