#include "server/http/http.h"

#include <curl/curl.h>
#include <strings.h>

namespace moesaic {

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return a.size() == b.size() && strncasecmp(a.data(), b.data(), a.size()) == 0;
}

std::string percent_decoded(std::string_view text) {
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &size), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(size)};
}

std::optional<std::string_view> HttpRequest::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (equal_ignoring_case(key, name)) return value;
  }
  return std::nullopt;
}

bool HttpResponder::connected() const {
  const std::lock_guard lock(mutex_);
  return interruption_ != Interruption::Disconnect;
}

void HttpResponder::on_interruption(std::function<void(Interruption)> callback) {
  std::unique_lock lock(mutex_);
  const auto past = interruption_;
  if (!past) return on_interruption_.swap(callback);
  lock.unlock();
  callback(*past);
}

void HttpResponder::interrupt(Interruption reason) {
  std::unique_lock lock(mutex_);
  interruption_ = reason;
  const auto callback = std::exchange(on_interruption_, nullptr);
  lock.unlock();
  if (callback) callback(reason);
}

}  // namespace moesaic
