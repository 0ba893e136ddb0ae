#pragma once

#include <gmock/gmock.h>

#include <ostream>
#include <string>
#include <string_view>

#include "support/paths.h"
#include "support/reply_parsing.h"

namespace moesaic {

inline void PrintTo(const ReplyDelta& delta, std::ostream* out) {
  *out << "reasoning <" << delta.reasoning << "> content <" << delta.content << ">";
  for (const ToolCallDelta& call : delta.tool_calls)
    *out << " call " << call.index << ' ' << call.name << call.arguments << (call.completes ? "" : "...");
}

}  // namespace moesaic

namespace moesaic::test {

inline const Tokenizer& qwen() {
  static const auto tokenizer = Tokenizer::load(tiny_checkpoint("qwen3-moe-bf16"));
  return *tokenizer;
}

inline const Tokenizer& pangu() {
  static const auto tokenizer = Tokenizer::load(tiny_checkpoint("pangu-bf16"));
  return *tokenizer;
}

inline const std::string kParameters = R"({"properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"}, "list": {"type": "array"},
    "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}})";

struct Parsers {
  Parsers(std::string_view reasoning, std::string_view tools, const std::string& parameters = kParameters)
      : format(reasoning == "pangu" ? pangu() : qwen(), reasoning, tools),
        use{.choice = ToolChoice::Auto,
            .tools = {{"f", parameters}, {"g", parameters}},
            .format = format.call_format()} {}

  // The text must come out the same byte by byte.
  ReplyDelta parse(std::string_view text, Ending ending = Ending::Natural) const {
    ReplyDelta whole = parse_reply(format, use, text, ending, [&] { return text.size(); });
    EXPECT_EQ(parse_reply(format, use, text, ending, [] { return 1; }), whole) << text;
    return whole;
  }

  // Returns the reply in one line: [reasoning] content, and each call, with dots if it is not complete.
  std::string brief(std::string_view text, Ending ending = Ending::Natural) const {
    const ReplyDelta reply = parse(text, ending);
    std::string line = (reply.reasoning.empty() ? "" : "[" + reply.reasoning + "]") + reply.content;
    for (const ToolCallDelta& call : reply.tool_calls)
      line += "|" + call.name + call.arguments + (call.completes ? "" : "...");
    return line;
  }

  void expect(std::initializer_list<std::pair<std::string, std::string>> briefs) const {
    for (const auto& [text, wanted] : briefs) EXPECT_EQ(brief(text), wanted) << text;
  }

  ReplyFormat format;
  ToolUse use;
};

}  // namespace moesaic::test
