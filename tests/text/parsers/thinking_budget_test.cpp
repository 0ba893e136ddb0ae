#include "text/parsers/thinking_budget.h"

#include <fmt/core.h>

#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

struct Budgeted : Parsers {
  using Parsers::Parsers;

  // The model writes `text`, with a token for each character and each of its bytes, and one for <think>.
  // Returns the reply, with whatever is forced on the way in «».
  std::string write(int tokens, std::string_view text) const {
    const Tokenizer& tokenizer = format.tokenizer();
    ThinkingBudget budget = format.thinking_budget(tokens, reasoning, use, is_constrained, needs_opener);
    budget.marker_tokens = marker_tokens(tokenizer);
    const std::shared_ptr<TokenForcer> forcer = budget.start(tokenizer, {});
    std::string reply;
    const auto add = [&](TokenId token) {
      reply += tokenizer.bytes(token);
      forcer->accept(token);
    };
    const auto add_forced = [&] {
      if (!forcer->forced()) return;
      reply += "«";
      while (const std::optional<TokenId> token = forcer->forced()) add(*token);
      reply += "»";
    };
    add_forced();
    while (!text.empty()) {
      const std::size_t size = text.starts_with("<think>") ? 7 : utf8::first(text).size;
      for (const TokenId token : tokenizer.encode(text.substr(0, size), false)) {
        add(token);
        add_forced();
      }
      text.remove_prefix(size);
    }
    return reply;
  }

  Reasoning reasoning = Reasoning::Expected;
  bool is_constrained = false;
  bool needs_opener = false;
};

TEST(ThinkingBudget, CountsFromTheOpenerInEveryFormat) {
  for (const ReasoningFormat& format : kReasoningFormats) {
    if (format.name == kHarmonyReasoningParser || format.name == "pangu") continue;
    Budgeted model(format.name, "");
    for (const bool is_constrained : {false, true}) {
      model.is_constrained = is_constrained;
      model.reasoning = Reasoning::Expected;
      EXPECT_EQ(model.write(3, fmt::format("\n{}abcde", format.open)),
                fmt::format("\n{}abc«{}»de", format.open, format.close));
      model.reasoning = Reasoning::Open;
      EXPECT_EQ(model.write(1, "\nab"), fmt::format("\n«{}»ab", format.close));
      EXPECT_EQ(model.write(0, "a"), fmt::format("«{}»a", format.close));
    }
  }
  EXPECT_EQ(Budgeted("granite", "").write(1, "Here's my thought process:ab"),
            "Here's my thought process:a«Here is my response:»b");
}

TEST(ThinkingBudget, AppliesWithoutAnOpenerOnlyIfTheParserDoes) {
  Budgeted model("qwen3", "");
  EXPECT_EQ(model.write(2, "abc"), "ab«</think>»c");
  EXPECT_EQ(model.write(0, "a"), "«<think></think>»a");
  model.needs_opener = true;
  EXPECT_EQ(model.write(0, "ab<think>c"), "ab<think>c");
  EXPECT_EQ(model.write(0, "<think>a"), "<think>«</think>»a");
  EXPECT_EQ(Budgeted("granite", "").write(0, "Here is my answer"), "Here is my answer");
}

TEST(ThinkingBudget, LetsTheModelFinishACloserThatItHasBegun) {
  const std::string granite = "Here is my thought process:aHere's my response:bbb";
  for (int tokens = 2; tokens < 30; ++tokens) {
    EXPECT_EQ(Budgeted("qwen3", "").write(tokens, "<think>a</think>b<think>cc"),
              "<think>a</think>b<think>cc");
    EXPECT_EQ(Budgeted("granite", "").write(tokens, granite), granite);
  }
  EXPECT_EQ(Budgeted("qwen3", "").write(2, "a</b>"), "a</b«</think>»>");
  EXPECT_THAT(Budgeted("qwen3", "").write(2, "a" + std::string(200, '<')), testing::HasSubstr("«"));
}

TEST(ThinkingBudget, NeverCutsACharacter) {
  const auto size = static_cast<int>(qwen().encode("𓀀", false).size());
  ASSERT_GT(size, 1);
  for (int tokens = 1; tokens <= size; ++tokens)
    EXPECT_EQ(Budgeted("qwen3", "").write(tokens, "𓀀𓀀"), "𓀀«</think>»𓀀");
}

TEST(ThinkingBudget, LeavesCallsWholeThatEndTheReasoning) {
  const std::string words(200, 'w');
  const std::string kimi = "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{\"s\": \"" + words +
                           "\"}<|tool_call_end|>";
  const std::pair<std::string_view, std::string> cases[] = {
      {"hermes", hermes("f", R"({"s": ")" + words + "\"}") + "\n" + hermes("g", "{}")},
      {"qwen3_coder", block(function("f", parameter("s", words))) + "\n" + block(function("g", ""))},
      {"glm47", glm("f" + arg("s", words)) + glm("g")},
      {"minimax_m2", minimax(invoke("f", named("s", words)) + invoke("g", ""))},
      {"kimi_k2", "<|tool_calls_section_begin|>" + kimi + kimi + "<|tool_calls_section_end|>"}};
  for (const auto& [tools, calls] : cases) {
    Budgeted model("qwen3", tools);
    for (const CallGrammar grammar : {CallGrammar::None, CallGrammar::AmongText}) {
      model.use.grammar = grammar;
      model.is_constrained = grammar != CallGrammar::None;
      for (const int tokens : {2, 12, 40, 260}) EXPECT_EQ(model.write(tokens, "a" + calls), "a" + calls);
    }
  }
}

TEST(ThinkingBudget, IsNotEscapedByACallThatTheReasoningOnlyMentions) {
  EXPECT_EQ(Budgeted("qwen3", "hermes").write(2, "a" + hermes("f", "{}") + "No."),
            "a" + hermes("f", "{}") + "N«</think>»o.");
  // Some readers look for a function's name in the 512 bytes after their marker.
  for (const CallFormat& format : kCallFormats) {
    if (format.name == kHarmonyToolParser) continue;
    std::string text = fmt::format("Use {}", format.open);
    while (text.size() < 600) text += " tags for it,";
    EXPECT_THAT(Budgeted("qwen3", format.name).write(8, text), testing::HasSubstr("«")) << format.name;
  }
}

TEST(ThinkingBudget, LeadsHarmonyToItsFinalMessage) {
  Budgeted model("openai_gptoss", "");
  const std::string call = addressed("functions.f") + R"({"s": "long"})";
  EXPECT_EQ(model.write(1, kAnalysis + "a" + call), kAnalysis + "a«" + kNext + "»" + call);
  EXPECT_EQ(model.write(0, kAnalysis + kAnalysis + "a"),
            kAnalysis + "«" + kNext + "»" + kAnalysis + "«" + kNext + kFinal + "»a");
  for (const std::string& whole : {kFinal + "abc", call, kAnalysis + "a" + kNext + kFinal + "bcd"})
    EXPECT_EQ(model.write(2, whole), whole);

  model.use = {};
  EXPECT_EQ(model.write(2, kAnalysis + "abc"), kAnalysis + "ab«" + kNext + kFinal + "»c");
  model.reasoning = Reasoning::Open;
  EXPECT_EQ(model.write(0, "a"), "«" + kNext + kFinal + "»a");
  // A grammar allows nothing but the answer's header after the end of the reasoning.
  model.is_constrained = true;
  EXPECT_EQ(model.write(1, "a" + kFinal), "a«<|end|>»" + kFinal);
}

}  // namespace
}  // namespace moesaic::test
