#include "core/threads/work_checkpoint.h"

#include <ctime>
#include <utility>

namespace moesaic {
namespace {

// Reading the clock is a system call.
constexpr std::size_t kStepsPerCheck = 512;

thread_local WorkCheckpoint* current_checkpoint = nullptr;

}  // namespace

std::chrono::nanoseconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

WorkCheckpoint::WorkCheckpoint(Check check) : check_(std::move(check)) {
  if (check_) current_checkpoint = this;
}

WorkCheckpoint::~WorkCheckpoint() { current_checkpoint = nullptr; }

WorkCheckpoint::Check WorkCheckpoint::current_check() {
  return current_checkpoint != nullptr ? current_checkpoint->check_ : nullptr;
}

void WorkCheckpoint::count_step() {
  WorkCheckpoint* const checkpoint = current_checkpoint;
  if (checkpoint != nullptr && ++checkpoint->steps_ % kStepsPerCheck == 0)
    checkpoint->check_(checkpoint->spent());
}

}  // namespace moesaic
