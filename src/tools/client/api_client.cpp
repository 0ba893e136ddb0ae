#include "tools/client/api_client.h"

#include <algorithm>
#include <exception>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/environment.h"
#include "core/error.h"
#include "core/json_view.h"
#include "core/text.h"
#include "core/utf8.h"
#include "tools/client/url.h"

namespace moesaic {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};
constexpr std::size_t kMaxReplyBytes = std::size_t{1} << 30;
constexpr std::size_t kMaxQuotedCharacters = 400;

std::string server_root(std::string_view url) {
  while (url.ends_with('/')) url.remove_suffix(1);
  if (url.ends_with("/v1")) url.remove_suffix(3);
  // libcurl would assume the scheme too, but without_secrets() needs it.
  return fmt::format("{}{}", url.find("://") == url.npos ? "http://" : "", url);
}

std::string server_key(const RemoteOptions& options) {
  return options.api_key.value_or(environment::value({"VLLM_API_KEY", "OPENAI_API_KEY"}).value_or(""));
}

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
  const ApiClient::Listener& listener;
  std::chrono::seconds timeout;
  Clock::time_point start = Clock::now();
  std::string body;
  std::exception_ptr fault;
};

}  // namespace

std::string server_error_message(std::string_view body) {
  Json found = Json::parse(body.substr(0, 16 * kMaxQuotedCharacters), nullptr, false);
  for (const char* key : {"error", "detail", "message"}) {
    if (found.contains(key)) found = Json(found[key]);
  }
  std::string text = found.is_string() ? found.get<std::string>() : std::string(body);
  text.resize(utf8::valid_length(text));
  text.resize(utf8::byte_offset(text, kMaxQuotedCharacters));
  std::ranges::replace_if(text, [](char byte) { return kSpaces.find(byte) != kSpaces.npos; }, ' ');
  return std::string(trim(text));
}

std::string ApiClient::Reply::refusal() const {
  const std::string reason = server_error_message(body);
  return fmt::format("{}: the server refused with HTTP {}{}{}{}", url, status,
                     wants_key() ? " (give its key in --api-key, VLLM_API_KEY or OPENAI_API_KEY)" : "",
                     reason.empty() ? "" : ": ", reason);
}

ApiClient::ApiClient(std::string_view url, const RemoteOptions& options)
    : root_url_(server_root(url)), curl_(kConnectTimeout, server_key(options)), timeout_(options.timeout) {
  curl_.set(CURLOPT_WRITEFUNCTION, JsonTransfer::on_bytes);
  curl_.set(CURLOPT_XFERINFOFUNCTION, JsonTransfer::on_progress);
  curl_.set(CURLOPT_NOPROGRESS, 0L);
  curl_.add_header("Content-Type: application/json");
}

std::string ApiClient::shown_url(std::string_view route) const {
  return without_secrets(root_url_ + std::string(route));
}

ApiClient::Reply ApiClient::exchange(std::string_view route, const std::string& body,
                                     const Listener& listener) {
  const std::string url = shown_url(route);
  JsonTransfer transfer{curl_, url, listener, timeout_};
  curl_.set(CURLOPT_URL, (root_url_ + std::string(route)).c_str());
  curl_.set(CURLOPT_WRITEDATA, &transfer);
  curl_.set(CURLOPT_XFERINFODATA, &transfer);
  if (body.empty()) {
    curl_.set(CURLOPT_HTTPGET, 1L);
  } else {
    curl_.set(CURLOPT_POSTFIELDS, body.c_str());
  }
  const CURLcode code = curl_.perform();
  if (transfer.fault) std::rethrow_exception(transfer.fault);
  if (code == CURLE_ABORTED_BY_CALLBACK) return {url};
  if (code != CURLE_OK) fail("{}: {}", url, curl_.explain(code));
  return {url, curl_.status(), std::move(transfer.body)};
}

std::string ApiClient::first_model() {
  const Reply reply = exchange(kModelsRoute);
  if (!reply.ok()) throw Error(reply.refusal());
  try {
    return JsonView::parse(reply.body, "its body")["data"].required().at(0)["id"].required_string();
  } catch (const Error& fault) {
    fail("{}: the reply lists no model: {}", reply.url, fault.what());
  }
}

}  // namespace moesaic
