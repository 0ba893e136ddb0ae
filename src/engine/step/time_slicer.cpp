#include "engine/step/time_slicer.h"

#include <algorithm>

namespace moesaic {
namespace {

// After this long a thread runs without a turn, since the thread that has the turn may be blocked, or waiting
// for this one.
constexpr std::chrono::milliseconds kMaxWaitForTurn{500};

}  // namespace

TimeSlicer::TimeSlicer(int max_running, int max_waiters) : free_(max_running) {
  waiters_.reserve(max_waiters);
}

void TimeSlicer::release() {
  const std::lock_guard lock(mutex_);
  ++free_;
  grant_turns();
}

void TimeSlicer::wait(std::chrono::nanoseconds spent, int ended_turns) {
  Waiter self{spent};
  std::unique_lock lock(mutex_);
  waiters_.push_back(&self);
  free_ += ended_turns;
  grant_turns();
  if (self.wake.wait_for(lock, kMaxWaitForTurn, [&] { return self.has_turn; })) return;
  std::erase(waiters_, &self);
  --free_;
}

void TimeSlicer::grant_turns() {
  for (; free_ > 0 && !waiters_.empty(); --free_) {
    const auto next =
        oldest_is_next_ ? waiters_.begin() : std::ranges::min_element(waiters_, {}, &Waiter::spent);
    oldest_is_next_ = !oldest_is_next_;
    (*next)->has_turn = true;
    (*next)->wake.notify_one();
    waiters_.erase(next);
  }
}

}  // namespace moesaic
