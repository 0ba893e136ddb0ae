#pragma once

#include <xgrammar/compiler.h>

#include <memory>
#include <span>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/grammar_source.h"
#include "text/schema/schema.h"

namespace moesaic {

xgrammar::TokenizerInfo xgrammar_vocabulary(const TokenIndex& tokens);

// XGrammar follows the frame of an answer. Wherever the frame has a hole, a ValueMatcher follows the JSON
// that fills it. A plain JSON answer's frame is one hole, and a regex's frame has none.
class CompiledGrammar final : public Grammar {
 public:
  // Compiles the schemas. An Error opens with the label of the schema at fault.
  CompiledGrammar(std::shared_ptr<const TokenIndex> tokens, xgrammar::CompiledGrammar frame,
                  std::span<const SchemaSource> schemas);

  std::unique_ptr<AnswerMatcher> matcher() const override;
  std::size_t bytes() const;

 private:
  xgrammar::CompiledGrammar frame_;
  std::vector<Schema> schemas_;  // Each hole has one schema.
};

}  // namespace moesaic
