#include "core/threads/work_guard.h"

#include "core/error.h"
#include "core/threads/work_checkpoint.h"

namespace moesaic {
namespace {

// Reading the clock is a system call.
constexpr std::size_t kStepsPerClockReading = 1024;

thread_local WorkGuard* current_guard = nullptr;

// Stacks grow downwards.
std::intptr_t stack_position() { return reinterpret_cast<std::intptr_t>(__builtin_frame_address(0)); }

}  // namespace

WorkGuard::WorkGuard(std::chrono::nanoseconds time, std::size_t bytes, MemoryLease* memory)
    : deadline_(thread_time() + time), stack_start_(stack_position()), max_bytes_(bytes), memory_(memory) {
  current_guard = this;
}

WorkGuard::~WorkGuard() { current_guard = nullptr; }

WorkGuard* WorkGuard::current() { return current_guard; }

void WorkGuard::spend(std::size_t bytes) {
  if (stack_start_ - stack_position() > std::intptr_t{kRecursionBytes})
    fail("the grammar is too complex: it recurses too deeply");
  bytes_ += bytes;
  if (bytes_ > max_bytes_)
    fail("the grammar is too complex: it exceeds the limit of {} MiB", max_bytes_ >> 20);
  if (memory_ != nullptr) memory_->cover(bytes_);
  if (++steps_ % kStepsPerClockReading == 0 && time_left().count() < 0)
    fail("the grammar is too complex: it exceeds the limit on processor time");
}

void WorkGuard::warn(const std::string& message) {
  if (warning_.empty()) warning_ = message;
}

std::chrono::nanoseconds WorkGuard::time_left() const { return deadline_ - thread_time(); }

void spend_work(std::size_t bytes) {
  if (current_guard != nullptr) current_guard->spend(bytes);
  WorkCheckpoint::count_step();
}

}  // namespace moesaic
