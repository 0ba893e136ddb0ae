#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "text/parsers/reply_parser.h"
#include "text/parsers/tools.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

struct ReasoningFormat;
struct CallFormat;

// The special tokens that mark reasoning or tool calls in any known format. They are part of a reply's text
// even under skip_special_tokens, and with no parser set: give them to Detokenizer.
std::vector<TokenId> marker_tokens(const Tokenizer& tokenizer);

// How the served model writes reasoning and tool calls. Its methods may be called from several threads at
// once.
class ReplyFormat {
 public:
  // An empty name means no parser; an unknown one is an Error. `tokenizer` must outlive this object.
  ReplyFormat(const Tokenizer& tokenizer, std::string_view reasoning_parser, std::string_view tool_parser);

  // Whether the reply to `prompt` opens with reasoning. A marker in the prompt's last turn decides; failing
  // that `thinking`, the template's argument `enable_thinking` or `thinking`; failing that the parser's
  // default. Never without a reasoning parser. For a plain completion, pass `thinking` false.
  bool reasons(std::span<const TokenId> prompt, std::optional<bool> thinking) const;
  // The text that ends reasoning. Empty without a reasoning parser.
  std::string_view reasoning_end() const;

  // A parser for one reply; `reasons` is the answer of the method above. Without a tool parser,
  // ToolChoice::Auto finds no calls. Required and Named need none, but the grammar of GrammarSpec::for_tools.
  std::unique_ptr<ReplyParser> parser(bool reasons, const ToolUse& tool_use) const;

 private:
  const Tokenizer* tokenizer_;
  const ReasoningFormat* reasoning_ = nullptr;
  const CallFormat* calls_ = nullptr;
};

}  // namespace moesaic
