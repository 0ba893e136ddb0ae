#include "core/error.h"
#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Harmony, SortsMessagesByTheirHeaders) {
  const std::string commentary = "<|channel|>commentary<|message|>";
  Parsers("", "openai")
      .expect({
          {kAnalysis + "a" + kNext + kFinal + "b", "[a]b"},
          {kFinal + " b\n<|end|>", " b\n"},
          {"<|start|>assistant<|channel|>final <|constrain|>json<|message|>{}", "{}"},
          {kAnalysis + "a" + kNext + commentary + "b" + kNext + kAnalysis + "c" + kNext + kFinal + "d",
           "[a\nc]b\nd"},
          {kAnalysis + kNext + kAnalysis + "a<|end|>" + kFinal + "b", "[a]b"},
          {kAnalysis + "a<|start|>assistant" + kFinal + "b", "[a]b"},
          {" to=functions.f<|channel|>analysis<|constrain|>json<|message|> {'n': 1,}\n", R"(|f{"n": 1})"},
          {"<|channel|>commentary to=functions.f<|channel|>commentary<|message|>", "|f{}"},
          {addressed("g") + "{}", "|g{}"},
          {addressed("functions.unlisted") + "{}", "|unlisted{}"},
          {addressed("browser.search") + "{}", "[{}]"},
          {"<|channel|>analysis to=python code<|message|>1 + 1", "[1 + 1]"},
      });
}

TEST(Harmony, LosesNoTextOfAMalformedReply) {
  const std::string words(600, 'w');
  Parsers parsers("openai_gptoss", "");
  parsers.expect({
      {"Plain text.", "Plain text."},
      {"to", "to"},
      {kFinal + "It ends with <|end|>, after <|message|>. <|", "It ends with <|end|>, after <|message|>. <|"},
      {"<|channel|>final Hello", " Hello"},
      {kAnalysis + "a" + kNext + "Sorry.", "[a]Sorry."},
      {"<|channel|>analysis" + words + kNext + kFinal + "b", "[" + words + "]b"},
      {"<|channel|>analysis a" + kNext + kFinal + "b", "[ a]b"},
      {kAnalysis + "a" + kFinal + "b", "[a]b"},
      {kAnalysis + "a" + addressed("functions.f") + "{}", "[a]|f{}"},
      {kAnalysis + "a <|channel|> b" + kNext + kFinal + "c" + kFinal, "[a <|channel|> b]c" + kFinal},
      {kAnalysis + "a<|end|>\n<|start|>assistant\n" + kFinal + "b<|end|>\n", "[a]b"},
      {R"(<|channel|>commentary to=functions.f <|constrain|>json{"n": 1})", R"(|f{"n": 1})"},
      {R"( to=functions.f<|channel|>commentary json {"n": 1})" + kNext + kFinal + "b", R"(b|f{"n": 1})"},
      {"<|channel|>commentary to=functions.f", "|f{}"},
      {"<|channel|>commentary to=browser.search {}", "[ {}]"},
      {addressed("functions.f") + "oops", "oops"},
      {addressed("functions.f") + "{} more", " more|f{}"},
      {addressed("functions.f") + R"({"n": 1 "b": 2})", R"("b": 2}|f{"n": 1 ...)"},
  });
  for (const char* tail : {"<|end|>", "<|end|><|start|>", "<|end|><|start|>assistant<|channel|>fin"})
    EXPECT_EQ(parsers.brief(kAnalysis + "a" + tail, Ending::Cut), "[a]");

  parsers.use.streams = false;
  EXPECT_EQ(parsers.brief(addressed("functions.f") + R"({"s": "a)", Ending::Cut), R"({"s": "a)");
  parsers.use = {};
  EXPECT_EQ(parsers.brief(addressed("functions.f") + "{}"), "[{}]");
}

TEST(Harmony, ExcludesOtherParsers) {
  EXPECT_THAT([] { ReplyFormat(qwen(), "qwen3", "openai"); },
              ThrowsMessage<Error>(HasSubstr("--reasoning-parser: a model that writes OpenAI's harmony")));
}

}  // namespace
}  // namespace moesaic::test
