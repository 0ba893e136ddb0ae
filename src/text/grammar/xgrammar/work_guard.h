#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace moesaic {

// Limits what XGrammar does on this thread while the guard lives. XGrammar reports its steps
// (cmake/XGrammar.cmake), and the one that passes a limit throws an Error, which leaves the object at work
// unusable.
class WorkGuard {
 public:
  WorkGuard(std::chrono::nanoseconds time, std::size_t bytes = SIZE_MAX);
  ~WorkGuard();
  WorkGuard(const WorkGuard&) = delete;
  WorkGuard& operator=(const WorkGuard&) = delete;

  void spend(std::size_t bytes);
  void warn(const std::string& message);

  std::chrono::nanoseconds time_left() const;
  std::size_t steps() const { return steps_; }
  // The first warning. XGrammar warns where it ignores part of a grammar.
  const std::string& warning() const { return warning_; }

 private:
  std::chrono::nanoseconds deadline_;  // on the thread's processor clock
  std::intptr_t stack_start_;
  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::size_t steps_ = 0;
  std::string warning_;
};

}  // namespace moesaic
