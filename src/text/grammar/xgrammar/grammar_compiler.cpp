#include "text/grammar/grammar_compiler.h"

#include <pthread.h>
#include <xgrammar/compiler.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "core/threads/work_checkpoint.h"
#include "core/threads/work_guard.h"
#include "text/grammar/grammar_cache.h"
#include "text/grammar/grammar_source.h"
#include "text/grammar/limits.h"
#include "text/grammar/xgrammar/compiled_grammar.h"
#include "text/parsers/reply_format.h"

namespace moesaic {
namespace {

// Returns the text that each token adds to a reply, so that the kind of tokenizer does not matter. XGrammar
// bans a token without text.
std::vector<std::string> token_texts(const Tokenizer& tokenizer) {
  std::vector<std::string> texts(tokenizer.size());
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (!tokenizer.is_special(token)) texts[token] = tokenizer.bytes(token);
  }
  for (const TokenId token : marker_tokens(tokenizer)) texts[token] = tokenizer.bytes(token);
  return texts;
}

xgrammar::CompiledGrammar compile_source(xgrammar::GrammarCompiler& compiler, const GrammarSource& source) {
  using enum GrammarSource::Notation;
  switch (source.notation) {
    case Ebnf: return compiler.CompileGrammar(source.text);
    case Lark: return compiler.CompileLark(source.text);
    case StructuralTag: return compiler.CompileStructuralTag(source.text);
  }
  fail("the notation is unknown");
}

std::shared_ptr<const CompiledGrammar> compile_within_limits(xgrammar::GrammarCompiler& compiler,
                                                             const std::shared_ptr<const TokenIndex>& tokens,
                                                             const GrammarSource& source,
                                                             MemoryLease& memory) {
  const WorkGuard guard(grammar_limits::kCompileTime, grammar_limits::kCompileBytes, &memory);
  auto grammar =
      std::make_shared<const CompiledGrammar>(tokens, compile_source(compiler, source), source.schemas);
  if (const std::string& warning = guard.warning(); !warning.empty()) {
    // The end of XGrammar's warning would suggest that the request is served regardless.
    fail("XGrammar cannot enforce it all: {}", warning.substr(0, warning.find("; ignoring")));
  }
  return grammar;
}

// std::thread cannot be given a stack size. The caller's WorkCheckpoint also applies to the function.
template <typename Function>
auto call_on_large_stack(Function function) {
  std::packaged_task task([&function, check = WorkCheckpoint::current_check()] {
    const WorkCheckpoint checkpoint(check);
    return function();
  });
  const auto run = [](void* argument) -> void* {
    (*static_cast<decltype(task)*>(argument))();
    return nullptr;
  };
  auto result = task.get_future();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, grammar_limits::kCompileStackBytes);
  pthread_t thread;
  const int error = pthread_create(&thread, &attributes, run, &task);
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::bad_alloc();  // There was no room for the stack.
  pthread_join(thread, nullptr);
  return result.get();
}

void check_allows_a_reply(const Grammar& grammar, TokenId vocabulary_size) {
  std::vector<std::uint32_t> mask(vocabulary_size / 32 + 1);
  grammar.start({.end_tokens = {vocabulary_size}})->fill_mask(mask);
  if (std::ranges::max(mask) == 0) fail("no reply can match it");
}

}  // namespace

struct GrammarCompiler::State {
  explicit State(const Tokenizer& served) : tokenizer(served) {}

  xgrammar::GrammarCompiler& indexed() {
    const std::lock_guard lock(indexing);
    // XGrammar gets one thread, since a WorkGuard watches only its own thread. XGrammar gives a third of its
    // memory limit to the rule cache.
    if (!compiler) {
      tokens = std::make_shared<const TokenIndex>(token_texts(tokenizer));
      compiler.emplace(xgrammar_vocabulary(*tokens), 1, true, 3 * grammar_limits::kRuleCacheBytes);
    }
    return *compiler;
  }

  const Tokenizer& tokenizer;
  std::mutex indexing;
  std::shared_ptr<const TokenIndex> tokens;
  std::optional<xgrammar::GrammarCompiler> compiler;
  GrammarCache cache{grammar_limits::kCacheBytes};
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer) : state_(std::make_unique<State>(tokenizer)) {}
GrammarCompiler::~GrammarCompiler() = default;

bool GrammarCompiler::available() { return true; }

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSource& source) const {
  if (auto cached = find(source)) return cached;
  try {
    xgrammar::GrammarCompiler& compiler = state_->indexed();
    MemoryLease memory;
    const auto grammar =
        call_on_large_stack([&] { return compile_within_limits(compiler, state_->tokens, source, memory); });
    check_allows_a_reply(*grammar, state_->tokenizer.size());
    return state_->cache.insert(source, grammar, grammar->bytes());
  } catch (const std::exception&) {
    rethrow_for_field(source.field);
  }
}

std::shared_ptr<const Grammar> GrammarCompiler::find(const GrammarSource& source) const {
  return state_->cache.find(source);
}

}  // namespace moesaic
