#include "text/grammar/grammar_compiler.h"

#include "core/error.h"

namespace moesaic {

struct GrammarCompiler::State {};

GrammarCompiler::GrammarCompiler(const Tokenizer&) {}
GrammarCompiler::~GrammarCompiler() = default;

bool GrammarCompiler::available() { return false; }

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSource& source) const {
  fail("{}: this server was built without XGrammar, so it cannot constrain a reply", source.field);
}

std::shared_ptr<const Grammar> GrammarCompiler::find(const GrammarSource&) const { return nullptr; }

}  // namespace moesaic
