#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "support/paths.h"
#include "support/reply_parsing.h"
#include "text/grammar/grammar_compiler.h"

namespace moesaic {
namespace {

// A ToolSampler writes random replies under the grammar of some tools, with reasoning on, and parses them.
class ToolSampler {
 public:
  ToolSampler(std::string_view parser, ToolChoice choice, bool has_format,
              const std::string& schema = R"({"properties": {"v": {"enum": ["1", 2]}}, "required": ["v"]})")
      : format_(tokenizer(), parser == kHarmonyToolParser ? "" : "qwen3", parser) {
    spec_ = GrammarSpec::for_tools(
        {.choice = choice,
         .tools = {{"f", schema, true}, {"g", "", true}},
         .grammar = choice == ToolChoice::Auto && !has_format ? CallGrammar::AmongText : CallGrammar::Alone,
         .format = format_.call_format(),
         .reasoning_end = std::string(format_.reasoning_end())});
    if (has_format) {
      spec_.alternative = {GrammarSpec::Kind::JsonSchema, "response_format"};
      spec_.text = R"({"const": ["<tool_call>{'name': 'h'}</tool_call>"]})";
    }
    static const GrammarCompiler compiler(tokenizer());
    grammar_ = compiler.compile(grammar_source(spec_));
  }

  // The model tries to write the first of some tempting texts that the grammar lets it, or else any token.
  // The result is nothing if the reply does not end.
  std::optional<std::string> write(std::mt19937& random, int steps = 200) const {
    const CallFormat& calls = kCallFormats[*format_.call_format()];
    const std::vector<std::string> starts = calls.call_starts(spec_.tool_use.tools);
    const std::string start = starts.empty() ? "" : starts[random() % starts.size()];
    const std::string_view temptations[] = {"<think>",
                                            "</think>",
                                            calls.open,
                                            calls.close,
                                            calls.other_open,
                                            calls.section_open,
                                            calls.section_close,
                                            start,
                                            R"({"name": ")",
                                            R"({"name": "h", "arguments": {}})",
                                            "<function=h></function>",
                                            "</arg_value>",
                                            "</parameter>",
                                            "<|channel|>analysis<|message|>",
                                            "<|end|><|start|>assistant",
                                            "<",
                                            "[",
                                            "\n"};
    const auto constraint = start_reply();
    std::string text;
    for (int step = 0; step < steps; ++step) {
      if (step > 3 && random() % 4 == 0 && constraint->accept(*tokenizer().eos())) return text;
      for (const TokenId token : tokenizer().encode(temptations[random() % std::size(temptations)], false)) {
        if (!constraint->accept(token)) break;
        text += grammar_->tokens().text(token);
      }
      const std::optional<TokenId> token = any_allowed(*constraint, random);
      EXPECT_TRUE(token || constraint->accept(*tokenizer().eos())) << "no token can follow " << text;
      if (!token) return text;
      if (random() % 2) {
        EXPECT_TRUE(constraint->accept(*token)) << text;
        text += grammar_->tokens().text(*token);
      }
    }
    return std::nullopt;
  }

  bool allows(const std::string& reply) const {
    const auto constraint = start_reply();
    const auto accepts = [&](TokenId token) { return constraint->accept(token); };
    return std::ranges::all_of(tokenizer().encode(reply, false), accepts) && accepts(*tokenizer().eos());
  }

  ReplyDelta parse(const std::string& text) const {
    return test::parse_reply(format_, spec_.tool_use, text, Ending::Natural, [] { return 5; });
  }

 private:
  std::shared_ptr<TokenConstraint> start_reply() const {
    const ReasoningParser::Rules rules = format_.reasoning_rules(Reasoning::Expected, spec_.tool_use, true);
    return grammar_->start({.end_tokens = {*tokenizer().eos()},
                            .reasoning_end = std::string(rules.closers[0]),
                            .call_starts = rules.call_starts,
                            .reasoning_start = std::string(rules.needs_opener ? rules.openers[0] : "")});
  }

  static const Tokenizer& tokenizer() {
    static const auto loaded = Tokenizer::load(test::tiny_checkpoint("qwen3-moe-bf16"));
    return *loaded;
  }

  static std::optional<TokenId> any_allowed(TokenConstraint& constraint, std::mt19937& random) {
    std::vector<std::uint32_t> mask(tokenizer().size() / 32 + 1);
    const bool bans = constraint.fill_mask(mask);
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < tokenizer().size(); ++token) {
      if (token != tokenizer().eos() && (!bans || (mask[token / 32] >> token % 32 & 1)))
        allowed.push_back(token);
    }
    return allowed.empty() ? std::nullopt : std::optional(allowed[random() % allowed.size()]);
  }

  ReplyFormat format_;
  GrammarSpec spec_;
  std::shared_ptr<const moesaic::Grammar> grammar_;
};

TEST(ToolGrammar, LetsNoReplyEndWithCallsThatBreakTheirSchemas) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  const std::pair<std::string, Json> valid[] = {
      {"f", {{"v", "1"}}}, {"f", {{"v", 2}}}, {"g", Json::object()}};
  std::mt19937 random(3);
  for (const char* parser :
       {"deepseek_v3", "deepseek_v31", "deepseek_v4", "minimax_m3", "glm47", "granite", "hermes", "kimi_k2",
        "llama3_json", "minimax_m2", "mistral", "openai", "pangu", "qwen3_xml"}) {
    for (const auto& [choice, has_format] :
         {std::pair{ToolChoice::Auto, false}, {ToolChoice::Auto, true}, {ToolChoice::Required, false}}) {
      const ToolSampler sampler(parser, choice, has_format);
      std::size_t calls = 0;
      for (int round = 0; round < 25; ++round) {
        const std::optional<std::string> text = sampler.write(random);
        if (!text) continue;
        const ReplyDelta reply = sampler.parse(*text);
        calls += reply.tool_calls.size();
        for (const ToolCallDelta& call : reply.tool_calls) {
          ASSERT_TRUE(call.completes) << *text;
          ASSERT_GT(std::ranges::count(valid, std::pair(call.name, Json::parse(call.arguments))), 0) << *text;
        }
        if (choice == ToolChoice::Required || has_format) {
          ASSERT_TRUE(reply.tool_calls.empty() ? has_format && Json::accept(reply.content)
                                               : reply.content.empty())
              << *text;
        }
      }
      EXPECT_GT(calls, 0) << parser;
    }
  }
}

TEST(ToolGrammar, LetsNestedArgumentsBeReadBackAsTheValuesThatItAllowed) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  const Json values =
      Json::parse(R"([{"k": [1, "a"], "o": {}}, {"k": [[], [true]]}, {"k": {"x": null}}, "]<", 1.5])");
  const Json schema = {{"properties", {{"v", {{"enum", values}}}}}, {"required", Json::array({"v"})}};
  std::mt19937 random(4);
  for (const char* parser : {"deepseek_v4", "minimax_m3"}) {
    const ToolSampler sampler(parser, ToolChoice::Required, false, schema.dump());
    std::set<SortedJson> seen;
    for (int round = 0; round < 60; ++round) {
      const std::string text = sampler.write(random, 600).value_or("");
      for (const ToolCallDelta& call : sampler.parse(text).tool_calls) {
        if (call.name == "g") continue;
        const SortedJson value = SortedJson::parse(call.arguments).at("v");
        EXPECT_EQ(std::ranges::count(SortedJson(values), value), 1) << text;
        seen.insert(value);
      }
    }
    EXPECT_GE(seen.size(), 3) << parser;
  }
}

const std::string kCall = R"({"name": "f", "arguments": {"v": 2}})";
const std::vector<ToolCallDelta> kParsedCall = {{0, "f", R"({"v": 2})", true}};

TEST(ToolGrammar, HoldsACallThatEndsTheReasoningHoweverItIsSpaced) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  for (const ToolChoice choice : {ToolChoice::Auto, ToolChoice::Required}) {
    const ToolSampler sampler("hermes", choice, false);
    for (const std::string start : {"<think>a<tool_call>", "<think>a<tool_call> ", "<think>a<tool_call>\n"}) {
      EXPECT_TRUE(sampler.allows(start + kCall + "</tool_call>")) << start;
      EXPECT_EQ(sampler.parse(start + kCall + "</tool_call>").tool_calls, kParsedCall) << start;
      EXPECT_FALSE(sampler.allows(start + R"({"name": "f", "arguments": {"v": 3}}</tool_call>)")) << start;
    }
  }
}

TEST(ToolGrammar, HoldsABareFunctionThatEndsTheReasoning) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  const ToolSampler sampler("qwen3_xml", ToolChoice::Auto, false);
  EXPECT_FALSE(sampler.allows("<think>a\n<function=h>\n</function>"));
  EXPECT_EQ(sampler.parse("<think>a\n<function=g>\n</function>"),
            (ReplyDelta{.reasoning = "a", .tool_calls = {{0, "g", "{}", true}}}));
}

TEST(ToolGrammar, LeavesGlmsMarkerInTheReasoningUnlessAListedNameFollows) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  const std::string thought = "The <tool_call> tag, as in <tool_call>h";
  for (const ToolChoice choice : {ToolChoice::Auto, ToolChoice::Required}) {
    const ToolSampler sampler("glm47", choice, false);
    for (const std::string end : {"", "</think>"}) {
      const std::string reply = "<think>" + thought + end + "<tool_call>g</tool_call>";
      EXPECT_TRUE(sampler.allows(reply)) << reply;
      EXPECT_EQ(sampler.parse(reply),
                (ReplyDelta{.reasoning = thought, .tool_calls = {{0, "g", "{}", true}}}));
    }
    EXPECT_FALSE(sampler.allows("<think>a<tool_call>g is good.</think><tool_call>g</tool_call>"));
  }
}

TEST(ToolGrammar, EndsHarmonysReasoningAtAnyMarkupBetweenMessages) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  const ToolSampler sampler("openai", ToolChoice::Auto, false);
  const std::string analysis = "<|channel|>analysis<|message|>a", answer = "<|channel|>final<|message|>b";
  for (const char* between : {"<|end|><|start|>assistant", "<|end|>", "<|start|>assistant", ""}) {
    EXPECT_TRUE(sampler.allows(analysis + between + answer)) << between;
    EXPECT_EQ(sampler.parse(analysis + between + answer), (ReplyDelta{.reasoning = "a", .content = "b"}));
  }
  EXPECT_FALSE(sampler.allows(analysis + "<|end|>\n<|start|>assistant" + answer));
}

TEST(ToolGrammar, LetsAReplyEndAfterWhatModelsWriteAfterTheirCalls) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  for (const auto& [choice, has_format] :
       {std::pair{ToolChoice::Required, false}, {ToolChoice::Auto, true}}) {
    const ToolSampler sampler("hermes", choice, has_format);
    for (const char* end : {"\n", "</think>", "\n</think>\n\n"}) {
      const std::string reply = "<think>a<tool_call>" + kCall + "</tool_call>" + end;
      EXPECT_TRUE(sampler.allows(reply)) << reply;
      EXPECT_EQ(sampler.parse(reply), (ReplyDelta{.reasoning = "a", .tool_calls = kParsedCall})) << reply;
    }
  }
}

TEST(ToolGrammar, AllowsEachModelsOwnSpellingAndOnlyItsSchema) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  const std::string analysis = "<|channel|>analysis<|message|>a<|end|><|start|>assistant";
  const std::array<std::string, 3> spellings[] = {
      {"glm45", "\n<think>a</think>\n<tool_call>f\n<arg_key>v</arg_key>\n<arg_value>",
       "</arg_value>\n</tool_call>"},
      {"glm47", "<think>a<tool_call>f<arg_key>v</arg_key><arg_value>", "</arg_value></tool_call>"},
      {"minimax_m2", "<think>a</think>\n\n<minimax:tool_call>\n<invoke name=\"f\">\n<parameter name=\"v\">",
       "</parameter>\n</invoke>\n</minimax:tool_call>"},
      {"deepseek_v32",
       "<think>a</think>\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter "
       "name=\"v\" string=\"false\">",
       "</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>"},
      {"minimax_m3",
       "<think>a</think>]<]minimax[>[<tool_call>\n]<]minimax[>[<invoke name=\"f\">]<]minimax[>[<v>",
       "]<]minimax[>[</v>]<]minimax[>[</invoke>\n]<]minimax[>[</tool_call>"},
      {"qwen4", "<think>a<tool_call>\n<function=f>\n<parameter=v>\n",
       "\n</parameter>\n</function>\n</tool_call>"},
      {"mistral", R"(<think>a</think>[TOOL_CALLS] [{"name": "f", "arguments": {"v": )", "}}]"},
      {"openai", analysis + R"(<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"v": )",
       "}"},
      {"openai", analysis + R"( to=functions.f<|channel|>commentary json<|message|>{"v": )", "}"}};
  for (const auto& [parser, before, after] : spellings) {
    for (const ToolChoice choice : {ToolChoice::Auto, ToolChoice::Required}) {
      const ToolSampler sampler(parser, choice, false);
      EXPECT_TRUE(sampler.allows(before + "2" + after)) << before;
      EXPECT_FALSE(sampler.allows(before + "3" + after)) << before;
      EXPECT_EQ(sampler.parse(before + "2" + after),
                (ReplyDelta{.reasoning = "a", .tool_calls = kParsedCall}));
    }
  }
}

TEST(ToolGrammar, LeavesUnopenedReasoningInItsFieldBesideStrictTools) {
  if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  EXPECT_EQ(ToolSampler("hermes", ToolChoice::Auto, false).parse("a</think>b"),
            (ReplyDelta{.reasoning = "a", .content = "b"}));
}

}  // namespace
}  // namespace moesaic
