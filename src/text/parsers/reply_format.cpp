#include "text/parsers/reply_format.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "core/error.h"
#include "text/parsers/call_parser.h"
#include "text/parsers/formats.h"
#include "text/parsers/parser_names.h"
#include "text/parsers/reasoning_parser.h"

namespace moesaic {
namespace {

class PlainParser final : public AnswerParser {
 public:
  ReplyDelta push(std::string_view text) override { return {.content = std::string(text)}; }
  ReplyDelta finish(Ending) override { return {}; }
};

// A grammar constrains the answer to the function's arguments, so they can stream as they come.
class NamedCallParser final : public AnswerParser {
 public:
  explicit NamedCallParser(const ToolUse& use)
      : unsent_{.name = use.tools.at(0).name, .id = numbered_call_id(use, use.tools[0].name, 0)} {}

  ReplyDelta push(std::string_view text) override {
    if (text.empty()) return {};
    unsent_.arguments = text;
    return {.tool_calls = {std::exchange(unsent_, {})}};
  }
  ReplyDelta finish(Ending) override { return {}; }

 private:
  ToolCallDelta unsent_;
};

bool has_token(const Tokenizer& tokenizer, std::string_view piece) {
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.piece(token) == piece) return true;
  }
  return false;
}

std::array<std::string_view, 2> markers_of(const ReasoningFormat& format) {
  return {format.open, format.close};
}
std::array<std::string_view, 3> markers_of(const CallFormat& format) {
  return {format.open, format.close, format.separator};
}

std::optional<std::size_t> choose(const auto& formats, std::string_view name, const Tokenizer& tokenizer) {
  std::optional<std::size_t> chosen;
  for (std::size_t i = 0; i < formats.size(); ++i) {
    if (formats[i].name != name) continue;
    chosen = i;
    const auto is_token = [&](std::string_view marker) {
      return marker.empty() || has_token(tokenizer, marker);
    };
    if (std::ranges::all_of(markers_of(formats[i]), is_token)) break;
  }
  return chosen;
}

// No other parser could read a reply in harmony.
std::string_view harmony_name(std::string_view flag, std::string_view given, std::string_view name) {
  if (!given.empty() && given != name)
    fail("{}: a model that writes OpenAI's harmony format needs '{}', and not '{}'", flag, name, given);
  return name;
}

}  // namespace

std::vector<TokenId> marker_tokens(const Tokenizer& tokenizer) {
  std::set<std::string_view> markers;
  for (const ReasoningFormat& format : kReasoningFormats) {
    if (format.name != kHarmonyReasoningParser) markers.insert({format.open, format.close});
  }
  for (const CallFormat& format : kCallFormats)
    markers.insert({format.open, format.close, format.other_open, format.separator, format.section_open,
                    format.section_close, format.mark});
  markers.insert({kArgKey, kArgKeyEnd, kArgValue, kArgValueEnd});
  // Other models end their turns with tokens of the same names.
  if (tokenizer.is_harmony()) markers.insert(harmony::kMarkers.begin(), harmony::kMarkers.end());
  markers.erase("");

  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.is_special(token) && markers.contains(tokenizer.piece(token))) tokens.push_back(token);
  }
  return tokens;
}

ReplyFormat::ReplyFormat(const Tokenizer& tokenizer, std::string_view reasoning_parser,
                         std::string_view tool_parser)
    : tokenizer_(&tokenizer) {
  if (!reasoning_parser.empty()) check_reasoning_parser(reasoning_parser);
  if (!tool_parser.empty()) check_tool_parser(tool_parser);
  if (reasoning_parser == kHarmonyReasoningParser || tool_parser == kHarmonyToolParser ||
      tokenizer.is_harmony()) {
    reasoning_parser = harmony_name("--reasoning-parser", reasoning_parser, kHarmonyReasoningParser);
    tool_parser = harmony_name("--tool-call-parser", tool_parser, kHarmonyToolParser);
  }
  call_format_ = choose(kCallFormats, tool_parser, tokenizer);
  if (const auto index = choose(kReasoningFormats, reasoning_parser, tokenizer))
    reasoning_ = &kReasoningFormats[*index];
}

Reasoning ReplyFormat::reasoning(std::span<const TokenId> prompt, std::optional<bool> thinking) const {
  if (!reasoning_) return Reasoning::None;
  if (is_harmony()) return harmony_reasoning(prompt);

  const auto starts_turn = [&](TokenId token) {
    const std::string_view piece = tokenizer_->piece(token);
    if (piece == reasoning_->open || piece == reasoning_->close) return false;
    return tokenizer_->is_special(token) ||
           piece == "<｜Assistant｜>";  // DeepSeek does not mark this token as special.
  };
  const auto turn_start = std::find_if(prompt.rbegin(), prompt.rend(), starts_turn).base();
  const std::string turn = tokenizer_->decode({turn_start, prompt.end()}, false);

  const std::size_t closed = turn.rfind(reasoning_->close);
  const bool has_closed = closed != std::string::npos;
  if (turn.find(reasoning_->open, has_closed ? closed : 0) != std::string::npos) return Reasoning::Open;
  return !has_closed && thinking.value_or(reasoning_->reasons_by_default) ? Reasoning::Expected
                                                                          : Reasoning::None;
}

// A reply starts with a header, unless the prompt has left a message open.
Reasoning ReplyFormat::harmony_reasoning(std::span<const TokenId> prompt) const {
  const auto last_of = [&](auto from, std::initializer_list<std::string_view> pieces) {
    return std::find_if(from, prompt.rend(), [&](TokenId token) {
      return std::ranges::count(pieces, tokenizer_->piece(token)) > 0;
    });
  };
  using namespace harmony;
  const auto last = last_of(prompt.rbegin(), {kStart, kMessage, kEnd, kCall, kReturn});
  if (last == prompt.rend() || tokenizer_->piece(*last) != kMessage) return Reasoning::Expected;
  const std::string header = tokenizer_->decode({last_of(last, {kStart}).base(), last.base()}, false);
  return header.ends_with(reasoning_->open) ? Reasoning::Open : Reasoning::None;
}

std::optional<std::string_view> ReplyFormat::reasoning_in_content(Reasoning reasoning) const {
  if (reasoning == Reasoning::None || !reasoning_->stays_in_content) return std::nullopt;
  return reasoning == Reasoning::Open ? reasoning_->open : "";
}

ReasoningParser::Rules ReplyFormat::reasoning_rules(Reasoning reasoning, const ToolUse& tool_use,
                                                    bool is_constrained) const {
  ReasoningParser::Rules rules;
  rules.openers[0] = reasoning_->open;
  if (!is_constrained) rules.openers[1] = reasoning_->other_open;
  rules.closers[0] = reasoning_->close;
  rules.closers[1] = reasoning_->other_close;
  if (is_harmony()) {
    // A model that leaves out <|end|> goes straight to the next header.
    rules.call_starts = {std::string(harmony::kStart), std::string(harmony::kChannel)};
  } else if (tool_use.format && tool_use.choice != ToolChoice::Named) {
    if (tool_use.grammar != CallGrammar::None)
      rules.call_starts = kCallFormats[*tool_use.format].call_starts(tool_use.tools);
    if (!is_constrained) rules.free_calls = tool_use;
  }
  // If the answer is constrained, a reply that does not open its reasoning has started the answer.
  const bool holds_only_calls = tool_use.grammar == CallGrammar::AmongText && !rules.call_starts.empty();
  const bool may_answer_at_once = is_constrained && !holds_only_calls && !reasoning_->always_reasons;
  rules.needs_opener = reasoning == Reasoning::Expected && (reasoning_->needs_open || may_answer_at_once);
  return rules;
}

ThinkingBudget ReplyFormat::thinking_budget(int tokens, Reasoning reasoning, const ToolUse& tool_use,
                                            bool is_constrained, bool needs_opener) const {
  ThinkingBudget budget{.tokens = tokens};
  const auto add_closer = [&](std::string_view text) {
    budget.closers.push_back(tokenizer_->encode(text, false));
  };
  // The engine's thread reads the calls, and it has no need to type their arguments.
  ToolUse use = tool_use;
  for (Tool& tool : use.tools) tool = {std::move(tool.name)};

  if (is_harmony() && !is_constrained) {
    using namespace harmony;
    // A reply that may call a tool gets one chance to write a header of its own.
    if (use.choice != ToolChoice::None) add_closer(fmt::format("{}{}", kEnd, kAuthor));
    add_closer(fmt::format("{}{}{}{}{}", kEnd, kAuthor, kChannel, kFinal, kMessage));
    budget.harmony = {std::move(use), reasoning == Reasoning::Open};
    return budget;
  }

  ReasoningParser::Rules& rules = budget.rules = reasoning_rules(reasoning, use, is_constrained);
  rules.needs_opener |= needs_opener && reasoning == Reasoning::Expected;
  // Here any first token but an opener would be reasoning, so the opener is forced too.
  const bool opens_at_once = tokens == 0 && reasoning == Reasoning::Expected && !rules.needs_opener;
  add_closer(fmt::format("{}{}", opens_at_once ? reasoning_->open : "", reasoning_->close));
  if (opens_at_once || reasoning == Reasoning::Open) rules.openers = {};
  return budget;
}

std::unique_ptr<AnswerParser> ReplyFormat::answer_parser(Reasoning reasoning, const ToolUse& tool_use,
                                                         bool is_constrained) const {
  if (tool_use.choice == ToolChoice::Named) return std::make_unique<NamedCallParser>(tool_use);
  const bool may_close_late = !is_constrained || tool_use.grammar != CallGrammar::None;
  const ReasoningFormat* const before = reasoning != Reasoning::None && may_close_late ? reasoning_ : nullptr;
  if (tool_use.choice == ToolChoice::None && !before) return std::make_unique<PlainParser>();
  return std::make_unique<CallParser>(tool_use, before);
}

std::unique_ptr<HarmonyParser> ReplyFormat::harmony_parser(Reasoning reasoning, const ToolUse& tool_use,
                                                           bool is_constrained) const {
  using Kind = HarmonyHeader::Kind;
  if (!is_harmony() || (reasoning == Reasoning::None && is_constrained)) return nullptr;
  std::optional<Kind> open;
  if (reasoning != Reasoning::Expected) open = reasoning == Reasoning::Open ? Kind::Reasoning : Kind::Content;
  ToolUse use = tool_use;
  use.streams |= use.choice == ToolChoice::Named;  // A named call stays a call even if it is cut short.
  return std::make_unique<HarmonyParser>(std::move(use), open, is_constrained);
}

}  // namespace moesaic
