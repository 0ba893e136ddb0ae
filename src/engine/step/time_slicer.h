#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

namespace moesaic {

// A TimeSlicer lets a few of many threads run at a time. Turns go alternately to the thread that has used the
// least processor time, so that short work is soon done, and to the one that has waited longest, so that none
// starves.
class TimeSlicer {
 public:
  // Nothing allocates after this, unless more than `max_waiters` threads wait.
  TimeSlicer(int max_running, int max_waiters);

  // Waits for a turn. `spent` is the processor time that the thread's work has used.
  void acquire(std::chrono::nanoseconds spent) { wait(spent, 0); }
  // Ends the thread's turn, and waits for another.
  void yield(std::chrono::nanoseconds spent) { wait(spent, 1); }
  void release();

 private:
  struct Waiter {
    std::chrono::nanoseconds spent;
    bool has_turn = false;
    std::condition_variable wake;
  };

  void wait(std::chrono::nanoseconds spent, int ended_turns);
  void grant_turns();

  std::mutex mutex_;
  int free_;
  std::vector<Waiter*> waiters_;  // the oldest first
  bool oldest_is_next_ = false;
};

}  // namespace moesaic
