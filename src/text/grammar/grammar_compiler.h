#pragma once

#include <memory>

#include "text/grammar/grammar.h"
#include "text/grammar/grammar_source.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// A GrammarCompiler compiles grammars, and caches the most recently used ones.
class GrammarCompiler {
 public:
  // Construction is cheap, because the vocabulary is indexed at first use. `tokenizer` must outlive this
  // object and its constraints.
  explicit GrammarCompiler(const Tokenizer& tokenizer);
  ~GrammarCompiler();

  // Returns false in a build without XGrammar, which refuses every spec.
  static bool available();

  // Throws an Error that opens with `source.field` if the grammar is invalid, unsupported or over a limit. It
  // may take seconds, and may be called from several threads at once.
  std::shared_ptr<const Grammar> compile(const GrammarSource& source) const;
  // Returns the grammar if it is in the cache, or else null. It never compiles.
  std::shared_ptr<const Grammar> find(const GrammarSource& source) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace moesaic
