#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "core/memory/memory_budget.h"
#include "text/grammar/grammar.h"

namespace moesaic {

// An AnswerCheck tells where the text of a constrained answer may be cut and still fit its grammar. It does
// no matching until it is asked, which is seldom.
class AnswerCheck {
 public:
  explicit AnswerCheck(std::shared_ptr<const Grammar> grammar);

  void add(std::string_view text) { unmatched_ += text; }
  // Returns whether the first `size` bytes are a whole answer. It returns false for a size below that of an
  // earlier call.
  bool is_complete_at(std::size_t size);

 private:
  std::shared_ptr<const Grammar> grammar_;
  std::unique_ptr<AnswerMatcher> matcher_;
  std::string unmatched_;
  std::size_t matched_bytes_ = 0;
  bool fits_ = true;
  std::size_t kept_bytes_ = 0;
  MemoryLease memory_;
};

}  // namespace moesaic
