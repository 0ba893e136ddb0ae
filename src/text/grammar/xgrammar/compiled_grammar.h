#pragma once

#include <xgrammar/compiler.h>

#include <memory>
#include <utility>

#include "text/grammar/grammar.h"

namespace moesaic {

xgrammar::TokenizerInfo xgrammar_vocabulary(const TokenIndex& tokens);

class CompiledGrammar final : public Grammar {
 public:
  CompiledGrammar(std::shared_ptr<const TokenIndex> tokens, xgrammar::CompiledGrammar grammar)
      : Grammar(std::move(tokens)), grammar_(std::move(grammar)) {}

  std::unique_ptr<AnswerMatcher> matcher() const override;

 private:
  xgrammar::CompiledGrammar grammar_;
};

}  // namespace moesaic
