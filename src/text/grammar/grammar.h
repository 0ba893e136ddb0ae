#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/token.h"
#include "core/token_constraint.h"
#include "text/grammar/answer_matcher.h"
#include "text/schema/matching/token_index.h"

namespace moesaic {

struct ConstraintOptions {
  // The end tokens are the request's stop tokens and the model's EOS, which counts under ignore_eos too. They
  // are allowed where the answer is complete. Only end tokens may follow one, so that ignore_eos adds no free
  // text.
  std::vector<TokenId> end_tokens;
  // The text is unconstrained until the reply contains one of these three kinds of marker. They are empty if
  // the reply opens with its answer.
  std::string reasoning_end;
  std::string other_reasoning_end;
  std::vector<std::string> call_starts;  // A call's start is also the start of the answer.
  // If this marker is set, a reply reasons only if it opens with the marker, and otherwise starts its answer
  // at once.
  std::string reasoning_start;
};

// A Grammar is compiled for one vocabulary. Several requests and threads may share it.
class Grammar : public std::enable_shared_from_this<Grammar> {
 public:
  explicit Grammar(std::shared_ptr<const TokenIndex> tokens) : tokens_(std::move(tokens)) {}
  virtual ~Grammar() = default;

  // Returns a constraint for one reply, which keeps this grammar alive. Its masks may be wider than the
  // vocabulary; ids without a token are banned.
  std::shared_ptr<TokenConstraint> start(const ConstraintOptions& options) const;

  const TokenIndex& tokens() const { return *tokens_; }
  // The matcher starts before the answer's first byte, and must not outlive this grammar.
  virtual std::unique_ptr<AnswerMatcher> matcher() const = 0;

 private:
  std::shared_ptr<const TokenIndex> tokens_;
};

}  // namespace moesaic
