#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

#include "core/memory/memory_budget.h"

namespace moesaic {

// Limits the work on a user's grammar that this thread does while the guard lives. The code at work reports
// its steps to spend_work(). The step that exceeds a limit throws an Error, which leaves the object at work
// unusable.
class WorkGuard {
 public:
  // A step that finds this much stack used fails. ASan cannot follow an exception through more than 64 MiB.
  static constexpr std::size_t kRecursionBytes = 56 << 20;

  // Returns the calling thread's guard, or null.
  static WorkGuard* current();

  // `memory`, if it is given, is made to cover the bytes that the steps report.
  WorkGuard(std::chrono::nanoseconds time, std::size_t bytes = SIZE_MAX, MemoryLease* memory = nullptr);
  ~WorkGuard();
  WorkGuard(const WorkGuard&) = delete;
  WorkGuard& operator=(const WorkGuard&) = delete;

  void spend(std::size_t bytes);
  void keep(std::size_t bytes) { kept_bytes_ += bytes; }
  void warn(const std::string& message);

  std::chrono::nanoseconds time_left() const;
  std::size_t steps() const { return steps_; }
  // Returns the bytes that matchers have added to their tables and histories, whether or not they took it
  // back.
  std::size_t kept_bytes() const { return kept_bytes_; }
  // Returns the first warning. XGrammar warns where it ignores part of a grammar.
  const std::string& warning() const { return warning_; }

 private:
  std::chrono::nanoseconds deadline_;  // on the thread's processor clock
  std::intptr_t stack_start_;
  std::size_t max_bytes_;
  MemoryLease* memory_;
  std::size_t bytes_ = 0;
  std::size_t kept_bytes_ = 0;
  std::size_t steps_ = 0;
  std::string warning_;
};

// Reports a step that allocates `bytes` to the calling thread's guard, if it has one.
void spend_work(std::size_t bytes = 0);

}  // namespace moesaic
