#include "tools/eval/json_client.h"

#include "core/error.h"

namespace moesaic {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};
constexpr std::size_t kMaxReplyBytes = std::size_t{1} << 30;

std::size_t on_bytes(char* data, std::size_t /*always_one*/, std::size_t size, void* context) noexcept {
  auto& body = *static_cast<std::string*>(context);
  if (body.size() + size > kMaxReplyBytes) return CURL_WRITEFUNC_ERROR;
  body.append(data, size);
  return size;
}

}  // namespace

JsonClient::JsonClient(const std::string& api_key, std::chrono::seconds timeout)
    : curl_(kConnectTimeout, api_key) {
  curl_.set(CURLOPT_TIMEOUT, long{timeout.count()});
  curl_.set(CURLOPT_WRITEFUNCTION, on_bytes);
  curl_.add_header("Content-Type: application/json");
}

JsonClient::Reply JsonClient::exchange(const std::string& url, const std::string& body) {
  Reply reply;
  curl_.set(CURLOPT_URL, url.c_str());
  curl_.set(CURLOPT_WRITEDATA, &reply.body);
  if (body.empty()) {
    curl_.set(CURLOPT_HTTPGET, 1L);
  } else {
    curl_.set(CURLOPT_POSTFIELDS, body.c_str());
  }
  const CURLcode code = curl_.perform();
  if (code == CURLE_WRITE_ERROR) fail("{}: the reply is over {} bytes", url, kMaxReplyBytes);
  if (code != CURLE_OK) fail("{}: {}", url, curl_.explain(code));
  reply.status = curl_.status();
  return reply;
}

}  // namespace moesaic
