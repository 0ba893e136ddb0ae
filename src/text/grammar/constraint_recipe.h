#pragma once

#include <memory>

#include "text/grammar/grammar_compiler.h"

namespace moesaic {

// All that a reply's constraint is made from, beside the tokenizer.
struct ConstraintRecipe {
  std::shared_ptr<const GrammarSpec> spec;  // shared by a request's choices, as it may be large
  ConstraintOptions options;
};

}  // namespace moesaic
