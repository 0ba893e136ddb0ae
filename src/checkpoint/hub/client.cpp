#include "checkpoint/hub/client.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <new>
#include <thread>

#include "core/error.h"

namespace moesaic::hub {
namespace {

// Holds however patient the HF_HUB_*_TIMEOUT variables are, so that a machine with no network finds out soon.
constexpr std::chrono::seconds kConnectTimeout{5};
constexpr std::chrono::milliseconds kFirstPause{250};
constexpr long kMaxRedirects = 10;

template <typename Value>
void set_option(CURL* curl, CURLoption option, Value value) {
  const CURLcode code = curl_easy_setopt(curl, option, value);
  if (code != CURLE_OK) {
    fail("libcurl rejects {}: {}", curl_easy_option_by_id(option)->name, curl_easy_strerror(code));
  }
}

long status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string header_of(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

struct Transfer {
  CURL* curl;
  const Client::Sink& sink;
  std::uint64_t offset;
  std::uint64_t received = 0;
  std::chrono::seconds silence;
  std::chrono::steady_clock::time_point last_heard = std::chrono::steady_clock::now();
  std::exception_ptr thrown;  // an exception must not unwind through libcurl
};

std::size_t on_bytes(char* data, std::size_t /*always_one*/, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  const long status = status_of(transfer.curl);
  if (status != 200 && status != 206) return size;
  try {
    transfer.sink((status == 206 ? transfer.offset : 0) + transfer.received, {data, size});
  } catch (...) {
    transfer.thrown = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
  transfer.received += size;
  transfer.last_heard = std::chrono::steady_clock::now();
  return size;
}

// libcurl's own low-speed limit averages over several seconds, and so notices a stall late.
int on_tick(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
            curl_off_t /*sent*/) {
  const auto& transfer = *static_cast<const Transfer*>(context);
  return std::chrono::steady_clock::now() - transfer.last_heard > transfer.silence ? 1 : 0;
}

}  // namespace

std::string Reply::fault() const {
  return network_fault.empty() ? fmt::format("HTTP {}", status) : network_fault;
}

Client::Client(const Settings& settings) : settings_(settings), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (!curl) throw std::bad_alloc();
  set_option(curl, CURLOPT_USERAGENT, "moesaic/" MOESAIC_VERSION);
  set_option(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  set_option(curl, CURLOPT_FOLLOWLOCATION, 1L);
  set_option(curl, CURLOPT_MAXREDIRS, kMaxRedirects);
  set_option(curl, CURLOPT_CONNECTTIMEOUT, long{kConnectTimeout.count()});
  set_option(curl, CURLOPT_NOSIGNAL, 1L);
  set_option(curl, CURLOPT_QUICK_EXIT, 1L);  // or a time-out would still wait for a stuck name lookup
  set_option(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  set_option(curl, CURLOPT_WRITEFUNCTION, on_bytes);
  set_option(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  set_option(curl, CURLOPT_NOPROGRESS, 0L);
  if (!settings.ca_bundle.empty()) set_option(curl, CURLOPT_CAINFO, settings.ca_bundle.c_str());
  if (!settings.token.empty()) {
    // libcurl withholds these credentials once a redirect changes the host, port or scheme.
    set_option(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set_option(curl, CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
  }
}

Reply Client::get(const std::string& path, std::uint64_t offset, std::chrono::seconds silence,
                  const Sink& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{.curl = curl, .sink = sink, .offset = offset, .silence = silence};
  std::array<char, CURL_ERROR_SIZE> detail{};
  set_option(curl, CURLOPT_URL, (settings_.endpoint + path).c_str());
  set_option(curl, CURLOPT_RANGE, offset > 0 ? fmt::format("{}-", offset).c_str() : nullptr);
  set_option(curl, CURLOPT_WRITEDATA, &transfer);
  set_option(curl, CURLOPT_XFERINFODATA, &transfer);
  set_option(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  set_option(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);

  Reply reply{.status = status_of(curl),
              .error_code = header_of(curl, "X-Error-Code"),
              .link = header_of(curl, "Link")};
  if (code == CURLE_ABORTED_BY_CALLBACK) {
    reply.network_fault = fmt::format("no answer for {} s", silence.count());
  } else if (code != CURLE_OK) {
    reply.network_fault = detail[0] ? detail.data() : curl_easy_strerror(code);
  }
  return reply;
}

std::string escape(std::string_view segment) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, segment.data(), static_cast<int>(segment.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

void back_off(int failures) { std::this_thread::sleep_for(kFirstPause * (1 << (failures - 1))); }

}  // namespace moesaic::hub
