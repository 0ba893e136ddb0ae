#include "text/parsers/reply_format.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "text/parsers/call_parser.h"
#include "text/parsers/formats.h"
#include "text/parsers/parser_names.h"
#include "text/parsers/reasoning_parser.h"

namespace moesaic {
namespace {

class PlainParser final : public ReplyParser {
 public:
  ReplyDelta push(std::string_view text) override { return {.content = std::string(text)}; }
  ReplyDelta finish() override { return {}; }
};

// A grammar holds the answer to the function's arguments, so they can stream as they come.
class NamedCallParser final : public ReplyParser {
 public:
  explicit NamedCallParser(std::string name) : unsent_name_(std::move(name)) {}

  ReplyDelta push(std::string_view text) override {
    if (text.empty()) return {};
    return {.tool_calls = {{.name = std::exchange(unsent_name_, {}), .arguments = std::string(text)}}};
  }
  ReplyDelta finish() override { return {}; }

 private:
  std::string unsent_name_;
};

std::unique_ptr<ReplyParser> answer_parser(const CallFormat* format, const ToolUse& use) {
  if (use.choice == ToolChoice::Named) return std::make_unique<NamedCallParser>(use.tools.at(0).name);
  if (use.choice == ToolChoice::Required) return std::make_unique<CallParser>(kRequiredCalls, use);
  if (use.choice == ToolChoice::Auto && format) return std::make_unique<CallParser>(*format, use);
  return std::make_unique<PlainParser>();
}

bool has_token(const Tokenizer& tokenizer, std::string_view piece) {
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.piece(token) == piece) return true;
  }
  return false;
}

template <typename Format, std::size_t kCount>
const Format* choose(const std::array<Format, kCount>& formats, std::string_view name,
                     const Tokenizer& tokenizer) {
  const Format* chosen = nullptr;
  for (const Format& format : formats) {
    if (format.name != name) continue;
    chosen = &format;
    if (has_token(tokenizer, format.open) && has_token(tokenizer, format.close)) break;
  }
  return chosen;
}

}  // namespace

std::vector<TokenId> marker_tokens(const Tokenizer& tokenizer) {
  std::set<std::string_view> markers = {kDeepSeekSeparator};
  for (const ReasoningFormat& format : kReasoningFormats) markers.insert({format.open, format.close});
  for (const CallFormat& format : kCallFormats)
    markers.insert({format.open, format.close, format.section_open, format.section_close});

  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.is_special(token) && markers.contains(tokenizer.piece(token))) tokens.push_back(token);
  }
  return tokens;
}

ReplyFormat::ReplyFormat(const Tokenizer& tokenizer, std::string_view reasoning_parser,
                         std::string_view tool_parser)
    : tokenizer_(&tokenizer),
      reasoning_(choose(kReasoningFormats, reasoning_parser, tokenizer)),
      calls_(choose(kCallFormats, tool_parser, tokenizer)) {
  if (!reasoning_parser.empty()) check_reasoning_parser(reasoning_parser);
  if (!tool_parser.empty()) check_tool_parser(tool_parser);
}

bool ReplyFormat::reasons(std::span<const TokenId> prompt, std::optional<bool> thinking) const {
  if (!reasoning_) return false;

  const auto starts_turn = [&](TokenId token) {
    const std::string_view piece = tokenizer_->piece(token);
    if (piece == reasoning_->open || piece == reasoning_->close) return false;
    return tokenizer_->is_special(token) ||
           piece == "<｜Assistant｜>";  // which DeepSeek does not call special
  };
  const auto turn_start = std::find_if(prompt.rbegin(), prompt.rend(), starts_turn).base();
  const std::string turn = tokenizer_->decode({turn_start, prompt.end()}, false);

  const std::size_t closed = turn.rfind(reasoning_->close);
  const bool has_closed = closed != std::string::npos;
  if (turn.find(reasoning_->open, has_closed ? closed : 0) != std::string::npos) return true;
  return !has_closed && thinking.value_or(reasoning_->reasons_by_default);
}

std::string_view ReplyFormat::reasoning_end() const { return reasoning_ ? reasoning_->close : ""; }

std::unique_ptr<ReplyParser> ReplyFormat::parser(bool reasons, const ToolUse& tool_use) const {
  auto answer = answer_parser(calls_, tool_use);
  if (!reasons || !reasoning_) return answer;
  return std::make_unique<ReasoningParser>(*reasoning_, std::move(answer));
}

}  // namespace moesaic
