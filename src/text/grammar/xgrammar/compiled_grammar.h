#pragma once

#include <xgrammar/compiler.h>

#include <memory>
#include <utility>

#include "text/grammar/grammar_compiler.h"

namespace moesaic {

class CompiledGrammar final : public Grammar {
 public:
  explicit CompiledGrammar(xgrammar::CompiledGrammar grammar) : grammar_(std::move(grammar)) {}

  std::shared_ptr<TokenConstraint> start(const ConstraintOptions& options) const override;

 private:
  xgrammar::CompiledGrammar grammar_;
};

}  // namespace moesaic
