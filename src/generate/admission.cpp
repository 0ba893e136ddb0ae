#include "generate/admission.h"

#include "generate/limits.h"
#include "server/api_error.h"

namespace moesaic {

std::unique_ptr<Admission::Ticket> Admission::admit(std::size_t choices, std::size_t prompt_tokens) {
  const std::lock_guard lock(mutex_);
  // A request must leave a quarter of its size free, so that large ones cannot shut out small ones.
  if (choices_ + choices + choices / 4 > limits::kOpenChoices)
    throw ApiError(503,
                   fmt::format("the queue is full at {} choices; try again later", limits::kOpenChoices));
  if (const auto most = options_.max_num_queued_reqs; most && choices_ + choices > *most)
    throw ApiError(503, fmt::format("the queue is full at --max-num-queued-reqs {}; try again later", *most));
  if (const auto most = options_.max_num_queued_tokens; most && prompt_tokens_ >= *most)
    throw ApiError(503,
                   fmt::format("the queue is full at --max-num-queued-tokens {}; try again later", *most));
  std::unique_ptr<Ticket> ticket(new Ticket(*this, choices, prompt_tokens));
  ++requests_;
  choices_ += choices;
  prompt_tokens_ += prompt_tokens;
  return ticket;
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
