#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

namespace moesaic {

// Returns the processor time that the calling thread has used.
std::chrono::nanoseconds thread_time();

// A WorkCheckpoint throws this to stop the work. It is no std::exception, so that it passes through the code
// that turns faults into messages.
struct WorkStopped {};

// Lets whoever runs the work on a grammar pause it or stop it. While this lives, its thread calls `check`
// after every so many calls of spend_work(), and so must hold no lock there that other work needs.
class WorkCheckpoint {
 public:
  // A check is given the processor time spent so far. It may block, or throw WorkStopped.
  using Check = std::function<void(std::chrono::nanoseconds spent)>;

  // Returns the calling thread's check, which may be empty, so that another thread can continue the work
  // under it.
  static Check current_check();
  // Only spend_work() calls this.
  static void count_step();

  explicit WorkCheckpoint(Check check);
  ~WorkCheckpoint();
  WorkCheckpoint(const WorkCheckpoint&) = delete;
  WorkCheckpoint& operator=(const WorkCheckpoint&) = delete;

  std::chrono::nanoseconds spent() const { return thread_time() - start_; }

 private:
  const Check check_;
  const std::chrono::nanoseconds start_ = thread_time();
  std::size_t steps_ = 0;
};

}  // namespace moesaic
