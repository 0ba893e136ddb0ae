#include "server/admission.h"

#include "server/api_error.h"

namespace moesaic {

Admission::Ticket Admission::admit(std::size_t choices) {
  const std::lock_guard lock(mutex_);
  if (choices_ + choices > max_choices_) {
    throw ApiError(503, fmt::format("the queue is full at {} choices; try again later", max_choices_));
  }
  ++requests_;
  choices_ += choices;
  return Ticket(this, Release{choices});
}

void Admission::Release::operator()(Admission* admission) const {
  const std::lock_guard lock(admission->mutex_);
  --admission->requests_;
  admission->choices_ -= choices;
}

int Admission::open_requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

}  // namespace moesaic
