#include "engine/step/inbox.h"

#include <algorithm>
#include <new>
#include <utility>

namespace moesaic {

void Inbox::add(RequestId id, Request request) {
  const std::lock_guard lock(mutex_);
  contents_.arrivals.emplace(id, std::move(request));
  announce();
}

void Inbox::abort(RequestId id) {
  const std::lock_guard lock(mutex_);
  try {
    contents_.aborts.push_back(id);
  } catch (const std::bad_alloc&) {
    return;  // Callers abort while they clean up, and the request still ends at its own limit.
  }
  announce();
}

void Inbox::reset_prefix_cache(ResetId id) {
  const std::lock_guard lock(mutex_);
  contents_.reset = std::max(contents_.reset.value_or(0), id);
  announce();
}

void Inbox::wake_up() {
  const std::lock_guard lock(mutex_);
  announce();
}

void Inbox::announce() {
  has_news_ = true;
  busy_ = true;
  changed_.notify_one();
}

Inbox::Contents Inbox::take(const std::stop_token& stop, std::optional<std::chrono::milliseconds> timeout) {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return busy_ = has_news_ || timeout == std::chrono::milliseconds::zero(); };
  if (timeout) {
    changed_.wait_for(lock, stop, *timeout, has_work);
  } else {
    changed_.wait(lock, stop, has_work);
  }
  has_news_ = false;
  return std::exchange(contents_, {});
}

}  // namespace moesaic
