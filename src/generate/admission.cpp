#include "generate/admission.h"

#include "generate/limits.h"
#include "generate/request_error.h"

namespace moesaic {

std::unique_ptr<Admission::Ticket> Admission::admit(std::size_t choices, std::size_t prompt_tokens) {
  const std::lock_guard lock(mutex_);
  if (options_.bounds_queue) check_room(choices);
  std::unique_ptr<Ticket> ticket(new Ticket(*this, choices, prompt_tokens));
  ++requests_;
  choices_ += choices;
  prompt_tokens_ += prompt_tokens;
  return ticket;
}

void Admission::check_room(std::size_t choices) const {
  const auto refuse = [](const std::string& limit) {
    throw RequestError(RequestError::Kind::Unavailable,
                       fmt::format("the queue is full at {}; try again later", limit));
  };
  // A request must leave a quarter of its size free, so that large ones cannot shut out small ones.
  if (choices_ + choices + choices / 4 > limits::kOpenChoices)
    refuse(fmt::format("{} choices", limits::kOpenChoices));
  if (const auto limit = options_.max_num_queued_reqs; limit && choices_ + choices > *limit)
    refuse(fmt::format("--max-num-queued-reqs {}", *limit));
  if (const auto limit = options_.max_num_queued_tokens; limit && prompt_tokens_ >= *limit)
    refuse(fmt::format("--max-num-queued-tokens {}", *limit));
}

int Admission::open_requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

Admission::Ticket::~Ticket() {
  const std::lock_guard lock(admission_.mutex_);
  --admission_.requests_;
  admission_.choices_ -= choices_;
  admission_.prompt_tokens_ -= prompt_tokens_;
}

void Admission::Ticket::prefilled(std::size_t prompt_tokens) {
  const std::lock_guard lock(admission_.mutex_);
  prompt_tokens_ -= prompt_tokens;
  admission_.prompt_tokens_ -= prompt_tokens;
}

void Admission::Ticket::finished() {
  const std::lock_guard lock(admission_.mutex_);
  --choices_;
  --admission_.choices_;
}

}  // namespace moesaic
