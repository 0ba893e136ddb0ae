#include "text/grammar/xgrammar/compiled_grammar.h"

#include <xgrammar/matcher.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/error.h"
#include "text/grammar/limits.h"
#include "text/grammar/xgrammar/work_guard.h"
#include "text/parsers/scanning.h"

namespace moesaic {
namespace {

using Mask = std::span<std::uint32_t>;

void set_allowed(Mask mask, TokenId token, bool allowed) {
  if (token < 0 || token / 32 >= std::ssize(mask)) return;
  const std::uint32_t bit = std::uint32_t{1} << token % 32;
  mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

// Follows a reply through its reasoning, its answer and the end tokens after it. XGrammar sees only the
// answer.
class GrammarConstraint final : public TokenConstraint {
 public:
  GrammarConstraint(const xgrammar::CompiledGrammar& grammar, const ConstraintOptions& options,
                    CompiledGrammar::Tokens crossing_tokens);

  bool fill_mask(Mask mask) override;
  bool accept(TokenId token) override;
  void take_back(int count) override;

 private:
  enum class Place : std::uint8_t { Reasoning, Answer, Ended };

  // Where the reply stands after a token.
  struct Step {
    Place place;
    bool moved_matcher = false;
    std::size_t marker_bytes = 0;  // of `reasoning_end_`, which the reasoning so far ends with
  };

  xgrammar::GrammarMatcher& matcher() { return matcher_ ? *matcher_ : matcher_.emplace(grammar_); }
  std::string_view text_of(TokenId token) const;
  bool is_end(TokenId token) const { return std::ranges::binary_search(end_tokens_, token); }

  // The matcher's vectors double.
  void charge(const WorkGuard& guard) { parser_memory_.cover(2 * (kept_bytes_ += guard.kept_bytes())); }
  bool fill_reasoning_mask(Mask mask);
  void fill_answer_mask(Mask mask);
  bool advance(TokenId token);
  bool advance_reasoning(TokenId token);

  xgrammar::CompiledGrammar grammar_;
  xgrammar::TokenizerInfo vocabulary_;
  // Made at first use, under a WorkGuard: it can be large, and thousands of replies may be waiting.
  std::optional<xgrammar::GrammarMatcher> matcher_;
  std::vector<TokenId> end_tokens_;  // sorted
  std::string reasoning_end_;
  CompiledGrammar::Tokens crossing_tokens_;
  std::vector<Step> steps_;  // the first is for the empty reply

  std::chrono::nanoseconds allowance_ = grammar_limits::kMatchAllowance;
  std::size_t parser_steps_ = 0;
  std::size_t kept_bytes_ = 0;
  MemoryLease parser_memory_{MemoryAccount::current(), grammar_limits::kAssuredMatchBytes};
};

GrammarConstraint::GrammarConstraint(const xgrammar::CompiledGrammar& grammar,
                                     const ConstraintOptions& options,
                                     CompiledGrammar::Tokens crossing_tokens)
    : grammar_(grammar),
      vocabulary_(grammar.GetTokenizerInfo()),
      end_tokens_(options.end_tokens),
      reasoning_end_(options.reasoning_end),
      crossing_tokens_(std::move(crossing_tokens)),
      steps_{{reasoning_end_.empty() ? Place::Answer : Place::Reasoning}} {
  std::ranges::sort(end_tokens_);
}

std::string_view GrammarConstraint::text_of(TokenId token) const {
  const std::vector<std::string>& texts = vocabulary_.GetDecodedVocab();
  return token >= 0 && token < std::ssize(texts) ? std::string_view(texts[token]) : std::string_view();
}

bool GrammarConstraint::fill_mask(Mask mask) {
  const WorkGuard guard(std::min<std::chrono::nanoseconds>(allowance_ + grammar_limits::kMatchTimePerMask,
                                                           grammar_limits::kMatchAllowance));
  matcher();  // Making it takes memory for good, whereas a mask gives back what it takes.
  charge(guard);
  bool bans_any = true;
  if (steps_.back().place == Place::Reasoning) {
    bans_any = fill_reasoning_mask(mask);
  } else {
    fill_answer_mask(mask);
  }
  allowance_ = guard.time_left();
  return bans_any;
}

bool GrammarConstraint::fill_reasoning_mask(Mask mask) {
  bool bans_any = false;
  for (const TokenId token : *crossing_tokens_) {
    if (advance(token)) {
      take_back(1);
      continue;
    }
    if (!std::exchange(bans_any, true)) std::ranges::fill(mask, UINT32_MAX);
    set_allowed(mask, token, false);
  }
  return bans_any;
}

void GrammarConstraint::fill_answer_mask(Mask mask) {
  std::ranges::fill(mask, 0);
  if (steps_.back().place == Place::Answer) {
    const int size = vocabulary_.GetVocabSize();
    std::int64_t words = xgrammar::GetBitmaskSize(size);
    // A tokenizer may list more tokens than the model has logits.
    std::vector<std::uint32_t> allowed(words);
    DLTensor tensor{
        .data = allowed.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLInt, 32, 1}, .shape = &words};
    matcher().FillNextTokenBitmask(&tensor);
    std::copy_n(allowed.begin(), std::min(allowed.size(), mask.size()), mask.begin());
    for (TokenId token = size; token < words * 32; ++token) set_allowed(mask, token, false);
  }
  for (const TokenId token : end_tokens_) set_allowed(mask, token, matcher().IsCompleted());
}

bool GrammarConstraint::accept(TokenId token) {
  const WorkGuard guard(allowance_);
  const bool accepted = advance(token);
  allowance_ = guard.time_left();
  parser_steps_ += guard.steps();
  if (parser_steps_ > grammar_limits::kMatchSteps)
    fail("the grammar is too complex: the reply passes the limit of {} parser steps",
         grammar_limits::kMatchSteps);
  charge(guard);
  return accepted;
}

bool GrammarConstraint::advance(TokenId token) {
  const Place place = steps_.back().place;
  if (place == Place::Reasoning) return advance_reasoning(token);
  if (is_end(token)) {
    if (!matcher().IsCompleted()) return false;
    steps_.push_back({Place::Ended});
  } else {
    if (place == Place::Ended || text_of(token).empty() || !matcher().AcceptToken(token)) return false;
    steps_.push_back({.place = Place::Answer, .moved_matcher = true});
  }
  return true;
}

bool GrammarConstraint::advance_reasoning(TokenId token) {
  const std::string text = reasoning_end_.substr(0, steps_.back().marker_bytes).append(text_of(token));
  const std::size_t marker = text.find(reasoning_end_);
  if (marker == std::string::npos) {
    steps_.push_back(
        {.place = Place::Reasoning, .marker_bytes = scanning::unfinished_marker(text, reasoning_end_)});
    return true;
  }
  const std::string answer = text.substr(marker + reasoning_end_.size());
  if (!answer.empty() && !matcher().AcceptString(answer)) return false;
  steps_.push_back({.place = Place::Answer, .moved_matcher = !answer.empty()});
  return true;
}

void GrammarConstraint::take_back(int count) {
  for (; count > 0 && steps_.size() > 1; --count) {
    if (steps_.back().moved_matcher) matcher().Rollback(1);
    steps_.pop_back();
  }
}

}  // namespace

std::shared_ptr<TokenConstraint> CompiledGrammar::start(const ConstraintOptions& options) const {
  return std::make_shared<GrammarConstraint>(grammar_, options, crossing_tokens(options.reasoning_end));
}

CompiledGrammar::Tokens CompiledGrammar::crossing_tokens(const std::string& reasoning_end) const {
  if (reasoning_end.empty()) return nullptr;
  const std::lock_guard lock(mutex_);
  Tokens& known = crossing_tokens_[reasoning_end];
  if (known) return known;

  std::vector<TokenId> tokens;
  const xgrammar::TokenizerInfo vocabulary = grammar_.GetTokenizerInfo();
  const std::vector<std::string>& texts = vocabulary.GetDecodedVocab();
  for (TokenId token = 0; token < std::ssize(texts); ++token) {
    const std::size_t last = texts[token].find(reasoning_end.back());
    if (last != std::string::npos && last + 1 < texts[token].size()) tokens.push_back(token);
  }
  known = std::make_shared<const std::vector<TokenId>>(std::move(tokens));
  return known;
}

}  // namespace moesaic
