#include "text/grammar/answer_check.h"

#include <utility>

#include "core/threads/work_guard.h"
#include "text/grammar/limits.h"

namespace moesaic {

AnswerCheck::AnswerCheck(std::shared_ptr<const Grammar> grammar)
    : grammar_(std::move(grammar)), memory_(MemoryAccount::current(), grammar_limits::kAssuredMatchBytes) {}

bool AnswerCheck::is_complete_at(std::size_t size) {
  if (!fits_ || size < matched_bytes_) return false;
  // The reply's constraint has taken the same steps within its own limits.
  const WorkGuard guard(grammar_limits::kMatchAllowance);
  if (!matcher_) matcher_ = grammar_->matcher();
  const std::size_t added = size - std::exchange(matched_bytes_, size);
  fits_ = added == 0 || matcher_->accept_text(std::string_view(unmatched_).substr(0, added));
  unmatched_.erase(0, added);
  memory_.cover(2 * (kept_bytes_ += guard.kept_bytes()));  // The matcher's vectors grow by doubling.
  return fits_ && matcher_->is_complete();
}

}  // namespace moesaic
