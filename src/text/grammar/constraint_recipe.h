#pragma once

#include <memory>

#include "text/grammar/grammar_compiler.h"

namespace moesaic {

// A ConstraintRecipe holds everything but the tokenizer that is needed to build a reply's constraint.
struct ConstraintRecipe {
  std::shared_ptr<const GrammarSpec> spec;  // A request's choices share the spec, as it may be large.
  ConstraintOptions options;
};

}  // namespace moesaic
