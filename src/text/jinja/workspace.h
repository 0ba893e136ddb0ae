#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/memory/memory_budget.h"
#include "text/jinja/limits.h"

namespace moesaic::jinja {

class Object;

// A Workspace meters one render and owns its objects. While it lives it is the thread's current workspace, so
// that no operation on values can escape the meter. No value made under it may outlive it.
class Workspace {
 public:
  explicit Workspace(const Limits& limits);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  static Workspace& current();
  const Limits& limits() const { return limits_; }

  // Objects can refer to each other in cycles and long chains, so they are freed together at the end.
  template <typename T, typename... Args>
  T* make(Args&&... args) {
    return static_cast<T*>(adopt(std::unique_ptr<Object>(new T(std::forward<Args>(args)...))));
  }

 private:
  friend class Reservation;
  friend class DepthGuard;
  friend void spend_steps(std::size_t steps);

  Object* adopt(std::unique_ptr<Object> object);

  Limits limits_;
  std::int64_t steps_ = 0;
  int depth_ = 0;
  std::size_t memory_bytes_ = 0;
  MemoryLease lease_;  // The lease follows the peak of `memory_bytes_`.
  std::vector<std::unique_ptr<Object>> objects_;
};

// Each of these throws an Error that states the limit that was exceeded.
void spend_steps(std::size_t steps);
inline void spend_on_text(std::size_t bytes) { spend_steps(1 + bytes / kBytesPerStep); }
void check_string_size(std::size_t bytes);
void check_list_size(std::size_t items);

// A Reservation counts memory against the current workspace until it is destroyed. A template's constants are
// made outside any workspace, and count against none.
class Reservation {
 public:
  Reservation();
  ~Reservation();
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  void add(std::size_t bytes);

 private:
  Workspace* workspace_;
  std::size_t bytes_ = 0;
};

// A DepthGuard counts one level of recursion, which is also one step.
class DepthGuard {
 public:
  DepthGuard();
  ~DepthGuard();
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
};

}  // namespace moesaic::jinja
