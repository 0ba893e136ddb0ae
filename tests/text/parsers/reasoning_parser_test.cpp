#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

TEST(ReasoningParser, GivesUpCallsThatEndTheReasoning) {
  const std::string call = hermes("f", "{}");
  Parsers("qwen3", "hermes")
      .expect({
          {"<think>a" + call, "[a]|f{}"},
          {"<think>a" + call + call + "\n</think>\nb", "[a]\n\nb|f{}|f{}"},
          {"a" + call + " b", "[a] b|f{}"},
          {"<think>a<tool_call> is it</think>b", "[a<tool_call> is it]b"},
          {"<think>" + call + " No.</think>b", "[" + call + " No.]b"},
          {"a</think>\n</think>b </think>", "[a]\nb </think>"},
          {"a</think>b.</think>c <think>d</think>", "[a]b.c <think>d</think>"},
          {"a</think>(</think>) <b></think></b>", "[a](</think>) <b></think></b>"},
          {"<think>a</thi", "[a</thi]"},
          {" <thi", "[ <thi]"},
      });
  EXPECT_EQ(Parsers("qwen3", "hermes").brief(call + " No", Ending::Cut), "[" + call + " No]");
  EXPECT_EQ(Parsers("granite", "").brief("Here is my answer"), "Here is my answer");
}

TEST(ReplyParser, TakesOnlyCallsThatAGrammarHeld) {
  Parsers parsers("qwen3", "hermes");
  parsers.use.grammar = CallGrammar::Alone;
  const std::string unheld = "<tool_call>{'name': 'f'}</tool_call>";
  parsers.expect({{"<think>" + unheld + "</think>{}", "[" + unheld + "]{}"},
                  {"[\"" + unheld + "\"]", "[\"" + unheld + "\"]"},
                  {"<think>a" + hermes("f", "{}"), "[a]|f{}"}});

  parsers.use.choice = ToolChoice::Required;
  const std::string two = R"([{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}])";
  parsers.expect({{two, "|f{}|g{}"}, {"[{", "[{"}});
  parsers.use.parallel_calls = false;
  EXPECT_EQ(parsers.brief(two), "|f{}");
}

}  // namespace
}  // namespace moesaic::test
