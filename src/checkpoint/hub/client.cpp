#include "checkpoint/hub/client.h"

#include <algorithm>
#include <exception>
#include <new>

#include "core/error.h"

namespace moesaic::hub {
namespace {

// This timeout holds whatever the HF_HUB_*_TIMEOUT variables say, so that a machine with no network finds out
// soon.
constexpr std::chrono::seconds kConnectTimeout{5};
constexpr std::chrono::milliseconds kFirstPause{250};
constexpr long kMaxRedirects = 10;

struct Transfer {
  const CurlHandle& curl;
  const Pacer& pacer;
  const Client::Sink& sink;
  std::uint64_t offset;
  std::uint64_t end;
  std::uint64_t received = 0;
  bool hung_up = false;
  std::chrono::seconds silence;
  std::chrono::steady_clock::time_point last_heard = std::chrono::steady_clock::now();
  std::exception_ptr thrown;  // an exception must not unwind through libcurl
};

std::size_t on_bytes(char* data, std::size_t /*always_one*/, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const long status = transfer.curl.status();
  if (status != 200 && status != 206) return size;
  const std::uint64_t position = (status == 206 ? transfer.offset : 0) + transfer.received;
  const std::size_t wanted = std::min<std::uint64_t>(size, transfer.end - position);
  try {
    transfer.sink(position, {data, wanted});
  } catch (...) {
    transfer.thrown = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
  transfer.received += size;
  transfer.last_heard = std::chrono::steady_clock::now();
  transfer.hung_up = wanted < size;
  return transfer.hung_up ? CURL_WRITEFUNC_ERROR : size;
}

// libcurl's own low-speed limit averages over several seconds, and so notices a stall late.
int on_tick(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
            curl_off_t /*sent*/) {
  const auto& transfer = *static_cast<const Transfer*>(context);
  const bool silent = std::chrono::steady_clock::now() - transfer.last_heard > transfer.silence;
  return silent || transfer.pacer.stopped() ? 1 : 0;
}

}  // namespace

std::string Reply::fault() const {
  return network_fault.empty() ? fmt::format("HTTP {}", status) : network_fault;
}

Client::Client(const Settings& settings, Pacer& pacer)
    : settings_(settings), pacer_(pacer), curl_(kConnectTimeout, settings.token) {
  curl_.set(CURLOPT_FOLLOWLOCATION, 1L);
  curl_.set(CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_.set(CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_.set(CURLOPT_WRITEFUNCTION, on_bytes);
  curl_.set(CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_.set(CURLOPT_NOPROGRESS, 0L);
  if (!settings.ca_bundle.empty()) curl_.set(CURLOPT_CAINFO, settings.ca_bundle.c_str());
  // ModelScope's older routes read the token from a cookie.
  if (settings.hub == Hub::ModelScope && !settings.token.empty()) {
    curl_.add_header("Cookie: m_session_id=" + settings.token);
  }
}

Reply Client::get(const std::string& path, std::uint64_t offset, std::chrono::seconds silence,
                  const Sink& sink, std::optional<std::uint64_t> end) {
  pacer_.wait();
  Transfer transfer{.curl = curl_,
                    .pacer = pacer_,
                    .sink = sink,
                    .offset = offset,
                    .end = end.value_or(UINT64_MAX),
                    .silence = silence};
  curl_.set(CURLOPT_URL, (settings_.endpoint + path).c_str());
  const std::string range = fmt::format("{}-{}", offset, end ? std::to_string(*end - 1) : "");
  curl_.set(CURLOPT_RANGE, offset > 0 || end ? range.c_str() : nullptr);
  curl_.set(CURLOPT_WRITEDATA, &transfer);
  curl_.set(CURLOPT_XFERINFODATA, &transfer);
  const CURLcode code = curl_.perform();
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code != CURLE_OK && pacer_.stopped()) throw Stopped();

  Reply reply{.status = curl_.status(),
              .error_code = curl_.header("X-Error-Code"),
              .error_message = curl_.header("X-Error-Message"),
              .link = curl_.header("Link"),
              .advised_wait = advised_wait({.retry_after = curl_.header("Retry-After"),
                                            .rate_limit = curl_.header("RateLimit"),
                                            .date = curl_.header("Date")})};
  if (code == CURLE_ABORTED_BY_CALLBACK) {
    reply.network_fault = fmt::format("no answer for {} s", silence.count());
  } else if (code != CURLE_OK && !transfer.hung_up) {
    reply.network_fault = curl_.explain(code);
  }
  return reply;
}

std::optional<std::string> Client::pause(const Reply& reply, const std::string& subject) {
  return pacer_.pause(reply.advised_wait,
                      fmt::format("{} answers HTTP {} for {}", settings_.endpoint, reply.status, subject));
}

void Client::back_off(int failures) { pacer_.wait(kFirstPause * (1 << (failures - 1))); }

std::string escape(std::string_view segment) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, segment.data(), static_cast<int>(segment.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace moesaic::hub
