#include "text/grammar/xgrammar/compiled_grammar.h"

#include <xgrammar/matcher.h>

namespace moesaic {
namespace {

class XGrammarMatcher final : public AnswerMatcher {
 public:
  explicit XGrammarMatcher(const xgrammar::CompiledGrammar& grammar)
      : matcher_(grammar), size_(grammar.GetTokenizerInfo().GetVocabSize()) {}

  void allow_next(TokenMask& mask) override {
    std::int64_t words = std::ssize(mask.words());
    DLTensor tensor{.data = mask.words().data(),
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = {kDLInt, 32, 1},
                    .shape = &words};
    matcher_.FillNextTokenBitmask(&tensor);
    for (TokenId token = size_; token < words * 32; ++token) mask.remove(token);
  }
  bool accept_token(TokenId token) override { return matcher_.AcceptToken(token); }
  bool accept_text(std::string_view text) override { return matcher_.AcceptString(std::string(text)); }
  void take_back() override { matcher_.Rollback(1); }
  bool is_complete() override { return matcher_.IsCompleted(); }

 private:
  xgrammar::GrammarMatcher matcher_;
  int size_;
};

}  // namespace

xgrammar::TokenizerInfo xgrammar_vocabulary(const TokenIndex& tokens) {
  return {tokens.texts(), xgrammar::VocabType::RAW, std::nullopt, /*stop_token_ids=*/std::vector<TokenId>()};
}

std::unique_ptr<AnswerMatcher> CompiledGrammar::matcher() const {
  return std::make_unique<XGrammarMatcher>(grammar_);
}

}  // namespace moesaic
