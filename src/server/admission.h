#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

namespace moesaic {

// Counts the generation requests that are open, and bounds their queue. May be used from any thread.
class Admission {
 public:
  struct Release {
    std::size_t choices;
    void operator()(Admission* admission) const;
  };
  // Holds a request's place until it is reset or destroyed.
  using Ticket = std::unique_ptr<Admission, Release>;

  explicit Admission(std::size_t max_choices) : max_choices_(max_choices) {}

  // Throws a 503 ApiError if the queue has no room.
  Ticket admit(std::size_t choices);
  int open_requests() const;

 private:
  const std::size_t max_choices_;
  mutable std::mutex mutex_;
  int requests_ = 0;
  std::size_t choices_ = 0;
};

}  // namespace moesaic
