#include "text/grammar/grammar.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/error.h"
#include "core/work_guard.h"
#include "text/grammar/limits.h"
#include "text/parsers/scanning.h"

namespace moesaic {
namespace {

using Mask = std::span<std::uint32_t>;

void set_allowed(Mask mask, TokenId token, bool allowed) {
  if (token < 0 || token / 32 >= std::ssize(mask)) return;
  const std::uint32_t bit = std::uint32_t{1} << token % 32;
  mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

// Follows a reply through its reasoning, its answer and the end tokens after it. The grammar sees only the
// answer.
class ReplyConstraint final : public TokenConstraint {
 public:
  ReplyConstraint(std::shared_ptr<const Grammar> grammar, const ConstraintOptions& options);

  bool fill_mask(Mask mask) override;
  bool accept(TokenId token) override;
  void take_back(int count) override;

 private:
  enum class Place : std::uint8_t { Reasoning, Answer, Ended };

  // Where the reply stands after a token.
  struct Step {
    Place place;
    bool moved_matcher = false;
    std::size_t marker_bytes = 0;  // of `reasoning_end_`, which the reasoning so far ends with
  };

  AnswerMatcher& matcher() { return *(matcher_ ? matcher_ : matcher_ = grammar_->matcher()); }
  std::string_view text_of(TokenId token) const { return grammar_->tokens().text(token); }
  bool is_end(TokenId token) const { return std::ranges::binary_search(end_tokens_, token); }

  // The matcher's vectors double.
  void charge(const WorkGuard& guard) { parser_memory_.cover(2 * (kept_bytes_ += guard.kept_bytes())); }
  bool fill_reasoning_mask(Mask mask);
  void fill_answer_mask(Mask mask);
  bool advance(TokenId token);
  bool advance_reasoning(TokenId token);

  std::shared_ptr<const Grammar> grammar_;
  // Made at first use, under a WorkGuard: it can be large, and thousands of replies may be waiting.
  std::unique_ptr<AnswerMatcher> matcher_;
  std::vector<TokenId> end_tokens_;  // sorted
  std::string reasoning_end_;
  std::span<const TokenId> crossing_tokens_;  // These may end the reasoning and go on into the answer.
  std::vector<Step> steps_;                   // the first is for the empty reply

  std::chrono::nanoseconds allowance_ = grammar_limits::kMatchAllowance;
  std::size_t parser_steps_ = 0;
  std::size_t kept_bytes_ = 0;
  MemoryLease parser_memory_{MemoryAccount::current(), grammar_limits::kAssuredMatchBytes};
};

ReplyConstraint::ReplyConstraint(std::shared_ptr<const Grammar> grammar, const ConstraintOptions& options)
    : grammar_(std::move(grammar)),
      end_tokens_(options.end_tokens),
      reasoning_end_(options.reasoning_end),
      steps_{{reasoning_end_.empty() ? Place::Answer : Place::Reasoning}} {
  std::ranges::sort(end_tokens_);
  if (!reasoning_end_.empty()) crossing_tokens_ = grammar_->tokens().going_on_after(reasoning_end_.back());
}

bool ReplyConstraint::fill_mask(Mask mask) {
  const WorkGuard guard(std::min<std::chrono::nanoseconds>(allowance_ + grammar_limits::kMatchTimePerMask,
                                                           grammar_limits::kMatchAllowance));
  matcher();  // Making it takes memory for good, whereas a mask gives back what it takes.
  charge(guard);
  bool bans_any = true;
  if (steps_.back().place == Place::Reasoning) {
    bans_any = fill_reasoning_mask(mask);
  } else {
    fill_answer_mask(mask);
  }
  allowance_ = guard.time_left();
  return bans_any;
}

bool ReplyConstraint::fill_reasoning_mask(Mask mask) {
  bool bans_any = false;
  for (const TokenId token : crossing_tokens_) {
    if (advance(token)) {
      take_back(1);
      continue;
    }
    if (!std::exchange(bans_any, true)) std::ranges::fill(mask, UINT32_MAX);
    set_allowed(mask, token, false);
  }
  return bans_any;
}

void ReplyConstraint::fill_answer_mask(Mask mask) {
  std::ranges::fill(mask, 0);
  if (steps_.back().place == Place::Answer) {
    // A tokenizer may list more tokens than the model has logits.
    TokenMask allowed(grammar_->tokens().size());
    matcher().allow_next(allowed);
    std::copy_n(allowed.words().begin(), std::min(allowed.words().size(), mask.size()), mask.begin());
  }
  for (const TokenId token : end_tokens_) set_allowed(mask, token, matcher().is_complete());
}

bool ReplyConstraint::accept(TokenId token) {
  const WorkGuard guard(allowance_);
  const bool accepted = advance(token);
  allowance_ = guard.time_left();
  parser_steps_ += guard.steps();
  if (parser_steps_ > grammar_limits::kMatchSteps)
    fail("the grammar is too complex: the reply passes the limit of {} parser steps",
         grammar_limits::kMatchSteps);
  charge(guard);
  return accepted;
}

bool ReplyConstraint::advance(TokenId token) {
  const Place place = steps_.back().place;
  if (place == Place::Reasoning) return advance_reasoning(token);
  if (is_end(token)) {
    if (!matcher().is_complete()) return false;
    steps_.push_back({Place::Ended});
  } else {
    if (place == Place::Ended || text_of(token).empty() || !matcher().accept_token(token)) return false;
    steps_.push_back({.place = Place::Answer, .moved_matcher = true});
  }
  return true;
}

bool ReplyConstraint::advance_reasoning(TokenId token) {
  const std::string text = reasoning_end_.substr(0, steps_.back().marker_bytes).append(text_of(token));
  const std::size_t marker = text.find(reasoning_end_);
  if (marker == std::string::npos) {
    steps_.push_back(
        {.place = Place::Reasoning, .marker_bytes = scanning::unfinished_marker(text, reasoning_end_)});
    return true;
  }
  const std::string answer = text.substr(marker + reasoning_end_.size());
  if (!answer.empty() && !matcher().accept_text(answer)) return false;
  steps_.push_back({.place = Place::Answer, .moved_matcher = !answer.empty()});
  return true;
}

void ReplyConstraint::take_back(int count) {
  for (; count > 0 && steps_.size() > 1; --count) {
    if (steps_.back().moved_matcher) matcher().take_back();
    steps_.pop_back();
  }
}

}  // namespace

std::shared_ptr<TokenConstraint> Grammar::start(const ConstraintOptions& options) const {
  return std::make_shared<ReplyConstraint>(shared_from_this(), options);
}

}  // namespace moesaic
