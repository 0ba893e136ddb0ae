#include "fuzz/fuzzing.h"
#include "support/reply_parsing.h"

// The input is the names of a reasoning parser and a tool parser, a tool's schema, and what a model wrote.
// The reply must parse the same whole as in pieces, and never throw.
void moesaic::fuzz(std::string_view input) {
  static const std::unique_ptr<Tokenizer> tokenizer = Tokenizer::load(test::tiny_checkpoint("pangu-w8a8"));
  const std::string_view reasoning = take_section(input);
  const ReplyFormat format(*tokenizer, reasoning, take_section(input));
  const Tool tool{"f", std::string(take_section(input))};
  for (const ToolChoice choice : {ToolChoice::Auto, ToolChoice::Required, ToolChoice::Named}) {
    const ToolUse use{.choice = choice, .tools = {tool}, .format = format.call_format()};
    const auto parse = [&](std::size_t piece_bytes) {
      try {
        return test::parse_reply(format, use, input, Ending::Natural, [&] { return piece_bytes; });
      } catch (const Error&) {
        require(false);
        return ReplyDelta();
      }
    };
    require(parse(input.size()) == parse(1 + input.size() % 5));
  }
}
