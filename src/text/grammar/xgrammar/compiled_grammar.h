#pragma once

#include <xgrammar/compiler.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/grammar_compiler.h"

namespace moesaic {

class CompiledGrammar final : public Grammar {
 public:
  using Tokens = std::shared_ptr<const std::vector<TokenId>>;

  explicit CompiledGrammar(xgrammar::CompiledGrammar grammar) : grammar_(std::move(grammar)) {}

  std::shared_ptr<TokenConstraint> start(const ConstraintOptions& options) const override;

 private:
  // Those that could end the reasoning and go on into the answer. Finding them takes a pass over the
  // vocabulary, which the replies share.
  Tokens crossing_tokens(const std::string& reasoning_end) const;

  xgrammar::CompiledGrammar grammar_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Tokens> crossing_tokens_;
};

}  // namespace moesaic
