#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/token.h"
#include "core/token_constraint.h"
#include "text/grammar/grammar_spec.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

struct ConstraintOptions {
  // The request's stop tokens and the model's EOS, the latter under ignore_eos too. They are allowed where
  // the answer is complete. After one of them only they are, so that ignore_eos adds no free text.
  std::vector<TokenId> end_tokens;
  // Every token is allowed until the reply holds this text. Empty if the reply opens with its answer.
  std::string reasoning_end;
};

// A grammar, compiled for one vocabulary. Several requests and threads may share it.
class Grammar {
 public:
  virtual ~Grammar() = default;

  // A constraint for one reply. Its masks may be wider than the vocabulary; ids without a token are banned.
  // It keeps this grammar alive.
  virtual std::shared_ptr<TokenConstraint> start(const ConstraintOptions& options) const = 0;
};

// Compiles grammars, and caches the most recently used.
class GrammarCompiler {
 public:
  // Cheap: the vocabulary is indexed at first use. `tokenizer` must outlive this object and its constraints.
  explicit GrammarCompiler(const Tokenizer& tokenizer);
  ~GrammarCompiler();

  // False in a build without XGrammar, which refuses every spec.
  static bool available();

  // Throws an Error that opens with `spec.field` if the spec is invalid, unsupported or over a limit. May
  // take seconds, and may be called from several threads at once.
  std::shared_ptr<const Grammar> compile(const GrammarSpec& spec) const;
  // The same, but quick: null unless the grammar is in the cache.
  std::shared_ptr<const Grammar> find(const GrammarSpec& spec) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace moesaic
