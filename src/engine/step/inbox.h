#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/replica.h"
#include "sched/request.h"

namespace moesaic {

// An Inbox carries requests and wake-ups from any thread to the engine's thread, which sleeps nowhere else.
class Inbox {
 public:
  // add() allocates a request's node. The node then moves from map to map, so that a request can be tracked,
  // and ended, when memory has run out. Its value is emptied when the scheduler takes the request.
  using Requests = std::map<RequestId, std::optional<Request>>;
  struct Contents {
    Requests arrivals;
    std::vector<RequestId> aborts;
    std::optional<ResetId> reset;  // the latest that was asked for
  };

  // Any thread may call the next five methods.
  void add(RequestId id, Request request);
  void abort(RequestId id);
  void reset_prefix_cache(ResetId id);
  // Says that something else has changed: a mask has been built, or other replicas have begun a step.
  void wake_up();
  // Returns true from when there is news until the engine's thread sleeps again. It takes no lock.
  bool busy() const { return busy_; }

  // Sleeps until there is news or a stop request, but for no longer than `timeout` if that is set.
  Contents take(const std::stop_token& stop, std::optional<std::chrono::milliseconds> timeout);
  // Sleeps within a step until `done(has_news)` holds. The predicate runs again whenever there is news.
  template <typename Predicate>
  void wait_for(std::chrono::nanoseconds timeout, Predicate done) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [&] { return done(has_news_); });
  }

 private:
  // The caller holds `mutex_`.
  void announce();

  std::atomic<bool> busy_{false};
  std::mutex mutex_;  // guards the rest
  std::condition_variable_any changed_;
  Contents contents_;
  bool has_news_ = false;  // since the last take()
};

}  // namespace moesaic
