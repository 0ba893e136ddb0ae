#include "engine/step/turns.h"

#include <algorithm>

namespace moesaic {
namespace {

// A thread then runs out of turn, since the one whose turn it is may be blocked, or waiting for this one.
constexpr std::chrono::milliseconds kLongestWaitForATurn{500};

}  // namespace

Turns::Turns(int at_once, int most_threads) : free_(at_once) { waiters_.reserve(most_threads); }

void Turns::end() {
  const std::lock_guard lock(mutex_);
  ++free_;
  hand_out();
}

void Turns::wait(std::chrono::nanoseconds spent, int ended_turns) {
  Waiter self{spent};
  std::unique_lock lock(mutex_);
  waiters_.push_back(&self);
  free_ += ended_turns;
  hand_out();
  if (self.wake.wait_for(lock, kLongestWaitForATurn, [&] { return self.has_turn; })) return;
  std::erase(waiters_, &self);
  --free_;
}

void Turns::hand_out() {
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
