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
  // The request's stop tokens and the model's EOS, the latter under ignore_eos too. They are allowed where
  // the answer is complete. After one of them only they are, so that ignore_eos adds no free text.
  std::vector<TokenId> end_tokens;
  // The text is free until the reply holds one of these. They are empty if the reply opens with its answer.
  std::string reasoning_end;
  std::string other_reasoning_end;
  std::vector<std::string> call_starts;  // These are the start of the answer as well.
  // If this is set, the reply reasons only if it opens so, and otherwise starts its answer at once.
  std::string reasoning_start;
};

// A grammar, compiled for one vocabulary. Several requests and threads may share it.
class Grammar : public std::enable_shared_from_this<Grammar> {
 public:
  explicit Grammar(std::shared_ptr<const TokenIndex> tokens) : tokens_(std::move(tokens)) {}
  virtual ~Grammar() = default;

  // A constraint for one reply. Its masks may be wider than the vocabulary; ids without a token are banned.
  // It keeps this grammar alive.
  std::shared_ptr<TokenConstraint> start(const ConstraintOptions& options) const;

  const TokenIndex& tokens() const { return *tokens_; }
  // The matcher stands before the answer's first byte, and may not outlive this grammar.
  virtual std::unique_ptr<AnswerMatcher> matcher() const = 0;

 private:
  std::shared_ptr<const TokenIndex> tokens_;
};

}  // namespace moesaic
