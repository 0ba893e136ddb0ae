#include "text/parsers/thinking_budget.h"

#include <string_view>
#include <utility>

#include "text/parsers/harmony_parser.h"
#include "text/tokenizer/detokenizer.h"

namespace moesaic {
namespace {

// A marker that has begun may take this many tokens beyond the budget. Without a limit, "<<<" could go on for
// ever.
constexpr int kMaxMarkerTokens = 128;

class BudgetForcer final : public TokenForcer {
 public:
  BudgetForcer(ThinkingBudget budget, const Tokenizer& tokenizer, std::span<const TokenId> prompt);

  void accept(TokenId token) override;
  std::optional<TokenId> forced() const override {
    return closing_.empty() ? std::nullopt : std::optional(closing_.front());
  }

 private:
  // Both methods update `state_` and `spent_` with one token's text.
  void read_reasoning(std::string_view text);
  void read_harmony(std::string_view text);
  void close_if_due();
  bool is_within_character() const { return !Detokenizer(detokenizer_).finish().empty(); }

  ThinkingBudget budget_;
  Detokenizer detokenizer_;
  // Only one of these two is set.
  std::optional<ReasoningParser> parser_;
  std::optional<HarmonyScanner> scanner_;
  ReasoningState state_ = ReasoningState::Unopened;
  int spent_ = 0;
  std::size_t closers_used_ = 0;
  std::span<const TokenId> closing_;  // what is left of the closer that is being forced
};

BudgetForcer::BudgetForcer(ThinkingBudget budget, const Tokenizer& tokenizer, std::span<const TokenId> prompt)
    : budget_(std::move(budget)), detokenizer_(tokenizer, prompt, true, budget_.marker_tokens) {
  if (budget_.harmony) {
    const auto open = budget_.harmony->is_open ? std::optional(HarmonyHeader::Kind::Reasoning) : std::nullopt;
    scanner_.emplace(budget_.harmony->tool_use, open, false);
    read_harmony("");
  } else {
    parser_.emplace(std::move(budget_.rules));
    read_reasoning("");
  }
  spent_ = 0;
  close_if_due();
}

void BudgetForcer::accept(TokenId token) {
  if (!closing_.empty()) {
    // A constraint that overrules the closer has taken the reply out of its reasoning.
    const bool is_overruled = token != closing_.front();
    closing_ = closing_.subspan(is_overruled ? closing_.size() : 1);
    if (is_overruled) state_ = ReasoningState::Ended;
  }
  if (state_ == ReasoningState::Ended || closers_used_ == budget_.closers.size()) return;
  const std::string text = detokenizer_.push(token);
  scanner_ ? read_harmony(text) : read_reasoning(text);
  if (closing_.empty()) close_if_due();
}

// The first tokens count as reasoning unless they turn out to be an opener.
void BudgetForcer::read_reasoning(std::string_view text) {
  parser_->note_token(text);
  const bool has_reasoning = !parser_->push(text).reasoning.empty();
  const bool was_unopened = std::exchange(state_, parser_->state()) == ReasoningState::Unopened;
  if (was_unopened && parser_->reasoning_start() > 0) {
    spent_ = has_reasoning ? 1 : 0;
  } else {
    ++spent_;
  }
}

void BudgetForcer::read_harmony(std::string_view text) {
  bool is_reasoning = state_ != ReasoningState::Unopened;
  bool counts = is_reasoning;
  for (const HarmonyPiece& piece : scanner_->push(text, std::nullopt)) {
    if (piece.kind == HarmonyPiece::Kind::Body) {
      counts |= is_reasoning;
    } else {
      is_reasoning =
          piece.kind == HarmonyPiece::Kind::Header && piece.header.kind == HarmonyHeader::Kind::Reasoning;
    }
  }
  spent_ += counts ? 1 : 0;
  state_ = !is_reasoning            ? ReasoningState::Unopened
           : scanner_->holds_text() ? ReasoningState::InMarker
                                    : ReasoningState::InText;
}

void BudgetForcer::close_if_due() {
  const int excess = spent_ - budget_.tokens;
  const bool is_due = (state_ == ReasoningState::InText && excess >= 0) ||
                      (state_ == ReasoningState::InMarker && excess >= kMaxMarkerTokens);
  if (is_due && !is_within_character()) closing_ = budget_.closers.at(closers_used_++);
}

}  // namespace

std::shared_ptr<TokenForcer> ThinkingBudget::start(const Tokenizer& tokenizer,
                                                   std::span<const TokenId> prompt) const {
  return std::make_shared<BudgetForcer>(*this, tokenizer, prompt);
}

}  // namespace moesaic
