#include <gmock/gmock.h>

#include <random>

#include "core/error.h"
#include "core/memory/memory_budget.h"
#include "support/paths.h"
#include "text/grammar/grammar_cache.h"
#include "text/grammar/grammar_compiler.h"

namespace moesaic {
namespace {

using enum GrammarSpec::Kind;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;
using Ids = std::vector<TokenId>;
using Texts = std::vector<std::string>;

struct Model {
  explicit Model(const std::filesystem::path& folder)
      : tokenizer(Tokenizer::load(folder)), compiler(*tokenizer) {}

  TokenId end() const { return *tokenizer->eos(); }
  Ids encode(std::string_view text) const { return tokenizer->encode(text, false); }

  std::shared_ptr<TokenConstraint> start(const GrammarSpec& spec,
                                         const std::string& reasoning_end = "") const {
    return compiler.compile(grammar_source(spec))->start({{end()}, reasoning_end});
  }

  // The model has more logits than the tokenizer has tokens.
  Ids allowed(TokenConstraint& constraint) const {
    std::vector<std::uint32_t> mask(tokenizer->size() / 32 + 3, 0x55555555);
    const bool bans = constraint.fill_mask(mask);
    Ids tokens;
    for (TokenId token = 0; token < std::ssize(mask) * 32; ++token) {
      if (!bans || (mask[token / 32] >> token % 32 & 1)) tokens.push_back(token);
    }
    return tokens;
  }

  bool matches(const GrammarSpec& spec, std::string_view text) const {
    const auto constraint = start(spec);
    return std::ranges::all_of(encode(text), [&](TokenId token) { return constraint->accept(token); }) &&
           constraint->accept(end());
  }

  std::unique_ptr<Tokenizer> tokenizer;
  GrammarCompiler compiler;
};

const Model& byte_level() {
  static const Model model(test::tiny_checkpoint("qwen3-moe-bf16"));
  return model;
}

const Model& sentencepiece() {
  static const Model model(test::tiny_checkpoint("pangu-bf16"));
  return model;
}

GrammarSpec spec_of(GrammarSpec::Kind kind, std::string text) { return {kind, "field", std::move(text)}; }

void expect_language(const GrammarSpec& spec, const Texts& matching, const Texts& others) {
  for (const Model* model : {&byte_level(), &sentencepiece()}) {
    for (const std::string& text : matching)
      EXPECT_TRUE(model->matches(spec, text)) << spec.text << " on " << text;
    for (const std::string& text : others)
      EXPECT_FALSE(model->matches(spec, text)) << spec.text << " on " << text;
  }
}

void expect_refusal(const GrammarSpec& spec, const std::string& cause) {
  EXPECT_THAT([&] { byte_level().compiler.compile(grammar_source(spec)); },
              ThrowsMessage<Error>(AllOf(StartsWith(spec.field + ": "), HasSubstr(cause))))
      << spec.text.substr(0, 200);
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

class StructuredOutput : public testing::Test {
  void SetUp() override {
    if (!GrammarCompiler::available()) GTEST_SKIP() << "this build has no XGrammar";
  }
};

TEST(WithoutXGrammar, EverySpecIsRefusedByName) {
  if (GrammarCompiler::available()) GTEST_SKIP() << "this build has XGrammar";
  expect_refusal(spec_of(JsonObject, ""), "without XGrammar");
}

TEST_F(StructuredOutput, FollowsEveryKindOfSpec) {
  expect_language(spec_of(JsonObject, ""), {"{}", R"({"a": [1, {"北": null}]})"},
                  {"[]", "{", "{} ", "{   }"});
  expect_language(spec_of(Regex, R"(\d{2}-[a北]+)"), {"12-a北"}, {"12-", "1-a", "12-ab"});
  expect_language({.kind = Choice, .choices = {"a|b", "", "\"\\\n\x01🙂"}}, {"a|b", "", "\"\\\n\x01🙂"},
                  {"a", "b"});
  for (const char* grammar : {"\xEF\xBB\xBFroot ::= \"(\" root \")\" | x\r\nx ::= [a-c]+\r\n",
                              "?start: \"(\" start \")\" | X\r\nX: /[a-c]+/\r\n"}) {
    expect_language(spec_of(GrammarSpec::Kind::Grammar, grammar), {"((ab))"}, {"((ab)", "d"});
  }
  for (const char* tag :
       {R"({"structures": [{"begin": "<f>", "schema": {"minimum": 2}, "end": "</f>"}], "triggers": ["<f"]})",
        R"({"format": {"type": "triggered_tags", "triggers": ["<f"], "tags": [
           {"begin": "<f>", "content": {"type": "json_schema", "json_schema": {"minimum": 2}}, "end": "</f>"}]}})"}) {
    expect_language(spec_of(StructuralTag, tag), {"free", "a <f>3</f> b"}, {"<f>1</f>", "<f>3"});
  }
}

TEST_F(StructuredOutput, HoldsToolsToTheirOwnDefinitions) {
  const std::string reference =
      R"({"properties": {"a": {"$ref": "#/$defs/A"}}, "required": ["a"], "$defs": {"A": )";
  ToolUse use{
      ToolChoice::Required,
      {{"f", reference + R"({"type": "integer"}}})"}, {"g", reference + R"({"type": "null"}}})"}, {"h", ""}}};
  const std::string f = R"({"name": "f", "arguments": {"a": 1}})";
  const std::string two = "[" + f + R"(, {"name": "g", "arguments": {"a": null}}])";
  expect_language(
      GrammarSpec::for_tools(use), {two, R"([{"name": "h", "arguments": {}}])"},
      {"[]", R"([{"name": "g", "arguments": {"a": 1}}])", R"([{"name": "h", "arguments": {"a": 1}}])"});
  use.parallel_calls = false;
  expect_language(GrammarSpec::for_tools(use), {"[" + f + "]"}, {two});
  use.choice = ToolChoice::Named;
  expect_language(GrammarSpec::for_tools(use), {R"({"a": 1})"}, {"{}", f});
  use.tools[0].parameters = R"({"type": "string"})";
  expect_refusal(GrammarSpec::for_tools(use), "function 'f'");
}

TEST_F(StructuredOutput, HonoursTheOptionsOfJson) {
  GrammarSpec spec = spec_of(JsonSchema, R"({"properties": {"a": {}}})");
  expect_language(spec, {R"({"a": 1})", R"({"b":1})"}, {R"({"a":  1})"});
  spec.disable_any_whitespace = spec.disable_additional_properties = true;
  expect_language(spec, {R"({"a":1})"}, {R"({"a": 1})", R"({"b":1})"});
}

TEST_F(StructuredOutput, DiscouragesOnlyThePropertiesThatASchemaDoesNotMention) {
  const Model& model = byte_level();
  const auto discourages = [&](const std::string& schema, std::string_view before, std::string_view next) {
    const auto constraint = model.start(spec_of(JsonSchema, schema));
    for (const TokenId token : model.encode(before)) EXPECT_TRUE(constraint->accept(token));
    const TokenId token = model.encode(next).at(0);
    EXPECT_THAT(model.allowed(*constraint), testing::Contains(token));
    return !constraint->discouraged().empty() &&
           (constraint->discouraged()[token / 32] >> token % 32 & 1) != 0;
  };
  const std::string listed = R"({"properties": {"a": {}, "bb": {}})";
  EXPECT_TRUE(discourages(listed + "}", R"({"a": 1, "bb": "x")", ","));
  EXPECT_FALSE(discourages(listed + "}", R"({"a": 1, "bb": "x")", "}"));
  EXPECT_FALSE(discourages(listed + "}", R"({"a": 1)", ","));
  EXPECT_TRUE(discourages(listed + "}", R"({"a": 1, ")", "c"));
  EXPECT_FALSE(discourages(listed + "}", R"({"a": 1, ")", "b"));
  EXPECT_TRUE(discourages(listed + "}", R"({"a": 1, "b)", "\""));
  EXPECT_FALSE(discourages(listed + "}", R"({"a": {")", "c"));
  EXPECT_FALSE(discourages(listed + R"(, "additionalProperties": true})", R"({")", "c"));
  EXPECT_FALSE(discourages(listed + R"(, "patternProperties": {"^c": {}}})", R"({")", "c"));
  EXPECT_TRUE(discourages(listed + R"(, "patternProperties": {"^c": {}}})", R"({")", "d"));
  EXPECT_FALSE(discourages(R"({"required": ["a"]})", R"({"a": 1)", ","));
}

TEST_F(StructuredOutput, ASchemaInATagMeansWhatItDoesAlone) {
  const auto tag = [](std::string_view options) {
    return spec_of(
        StructuralTag,
        fmt::format(
            R"({{"format": {{"type": "tag", "begin": "<", "end": "!", "content": {{"type": "json_schema", {}
        "json_schema": {{"properties": {{"a": {{"pattern": "b", "maxLength": 3}}, "z": {{}}}}, "required": ["a", "z"]}}}}}}}})",
            options));
  };
  expect_language(tag(""), {"<{\n    \"a\": \"abc\", \"z\": 1}!", "<1!"},
                  {R"(<{"a": "abcd", "z": 1}!)", R"(<{"z": 1, "a": "b"}!)", "<1"});
  expect_language(tag(R"("any_order": true, "max_whitespace_cnt": 0,)"), {R"(<{"z":1,"a":"b"}!)"},
                  {R"(<{"z": 1,"a":"b"}!)"});
  expect_language(tag(R"("style": "qwen_xml",)"),
                  {"<<parameter=a>\nb\n</parameter>\n<parameter=z>\n\n</parameter>\n!"}, {"<!"});
  expect_refusal(tag(R"("style": "gemma",)"), "\"gemma\"");
  expect_refusal(tag(R"("excludes": ["x"],)"), "'excludes'");
}

TEST_F(StructuredOutput, RefusesByNameWhatItCannotEnforce) {
  expect_refusal(spec_of(JsonSchema, "{"), "invalid JSON");
  expect_refusal(GrammarSpec::for_tools({ToolChoice::Required,
                                         {{"f", ""}, {"g", R"({"properties": {"a": {"type": "text"}}})"}}}),
                 "function 'g': property `a`: the 'type'");
  for (int attempt = 0; attempt < 2; ++attempt) expect_refusal(spec_of(Regex, R"((a)\1)"), "\\1");
  expect_refusal(spec_of(Regex, "a^b"), "'^'");
  expect_refusal(spec_of(GrammarSpec::Kind::Grammar, "root ::= missing"), "missing");
  expect_refusal(spec_of(GrammarSpec::Kind::Grammar, "root ::= root"), "no reply");
  expect_refusal(spec_of(GrammarSpec::Kind::Grammar, R"(start: %json {"not": {}})"), "%json");
  expect_refusal(spec_of(Choice, ""), "nothing to choose");
  expect_refusal(spec_of(StructuralTag, "[]"), "format");
}

TEST_F(StructuredOutput, RefusesWhatIsTooLarge) {
  expect_refusal(spec_of(Regex, repeated("a", 200'000)), "limit of 131072");
  expect_refusal(spec_of(Regex, "(((a{100}){100}){100}){100}"), "too large");
  expect_refusal(spec_of(JsonSchema, '"' + repeated("a", 1 << 20) + '"'), "limit of 1048576");
  std::string independent = R"({"dependentSchemas": {"": {})";
  for (int pair = 0; pair < 13; ++pair)
    independent += fmt::format(R"(, "a{0}": {{"required": ["b{0}"]}})", pair);
  expect_refusal(spec_of(JsonSchema, independent + "}}"), "more than 4096 alternatives");
}

TEST_F(StructuredOutput, FollowsLongChainsOfReferences) {
  std::string doubling = R"({"$ref": "#/0", "2000": {"type": "null"})";
  for (int level = 0; level < 2000; ++level)
    doubling +=
        fmt::format(R"(, "{0}": {{"allOf": [{{"$ref": "#/{1}"}}, {{"$ref": "#/{1}"}}]}})", level, level + 1);
  EXPECT_TRUE(byte_level().matches(spec_of(JsonSchema, doubling + "}"), "null"));
}

TEST_F(StructuredOutput, DeepRecursionDoesNotOverflowTheStack) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "TSan cannot follow more than 65,536 frames";
#endif
  expect_refusal(spec_of(GrammarSpec::Kind::Grammar, "root ::= root{0,200}"), "recurses");
  EXPECT_TRUE(byte_level().matches(spec_of(Regex, repeated("(", 60'000) + "a" + repeated(")", 60'000)), "a"));
}

TEST_F(StructuredOutput, GivesUpOnAGrammarThatIsTooAmbiguous) {
  const auto constraint =
      byte_level().start(spec_of(GrammarSpec::Kind::Grammar, R"(root ::= root root | "a")"));
  const TokenId a = byte_level().encode("a").at(0);
  const auto generate = [&] {
    for (int count = 0; count < 100'000; ++count) constraint->accept(a);
  };
  EXPECT_THAT(generate, ThrowsMessage<Error>(HasSubstr("too complex")));

  // The tokens may have been drafts, without which the reply goes on.
  constraint->recover();
  constraint->take_back(100'000);
  for (int count = 0; count < 50; ++count) ASSERT_TRUE(constraint->accept(a));
  EXPECT_TRUE(constraint->accept(byte_level().end()));
}

TEST_F(StructuredOutput, AllowsOnlyEndTokensOnceItHasEnded) {
  const Model& model = byte_level();
  const TokenId a = model.encode("a").at(0);
  const TokenId b = model.encode("b").at(0);
  const auto constraint =
      model.compiler.compile(grammar_source(spec_of(Regex, "[ab]")))->start({.end_tokens = {model.end(), b}});
  EXPECT_EQ(model.allowed(*constraint), Ids{a});
  EXPECT_FALSE(constraint->accept(model.end()));
  for (const TokenId token : {a, model.end(), b}) {
    ASSERT_TRUE(constraint->accept(token));
    EXPECT_THAT(model.allowed(*constraint), testing::UnorderedElementsAre(b, model.end()));
  }
  constraint->take_back(3);
  EXPECT_EQ(model.allowed(*constraint), Ids{a});
}

TEST_F(StructuredOutput, KeepsItsPlaceWhenReasoningEndsInsideADraft) {
  for (const auto& [model, marker] : {std::pair{&byte_level(), "</think>"},
                                      {&sentencepiece(), "[unused17]"},
                                      {&sentencepiece(), "</think>"}}) {
    const auto constraint = model->start(spec_of(JsonObject, ""), marker);
    const Ids free = model->allowed(*constraint);
    ASSERT_GT(free.size(), model->tokenizer->size());
    for (const TokenId token : model->encode("{ no JSON <")) ASSERT_TRUE(constraint->accept(token));

    const Ids draft = model->encode(std::string(marker) + "{");
    for (const TokenId token : draft) ASSERT_TRUE(constraint->accept(token));
    EXPECT_FALSE(constraint->accept(draft.back()));
    constraint->take_back(draft.size());
    EXPECT_EQ(model->allowed(*constraint), free);
    for (const TokenId token : model->encode(std::string(marker) + "{}"))
      ASSERT_TRUE(constraint->accept(token));
    EXPECT_EQ(model->allowed(*constraint), Ids{model->end()});
  }
}

TEST_F(StructuredOutput, ChecksATokenThatCrossesTheEndOfReasoning) {
  const Model& model = byte_level();
  const Ids word = model.encode(" the");
  ASSERT_EQ(word.size(), 1);
  EXPECT_THAT(model.allowed(*model.start(spec_of(Regex, "x"), " t")),
              testing::Not(testing::Contains(word[0])));
  const auto constraint = model.start(spec_of(Regex, "he"), " t");
  ASSERT_TRUE(constraint->accept(word[0]));
  EXPECT_EQ(model.allowed(*constraint), Ids{model.end()});
}

// One constraint sees random drafts that are taken back, and the other only the tokens that are kept.
TEST_F(StructuredOutput, AcceptsWhatItsMaskAllowsAndForgetsWhatIsTakenBack) {
  const GrammarSpec spec =
      spec_of(JsonSchema, R"({"items": {"anyOf": [{"maxLength": 9}, {"maximum": 9}]}, "maxItems": 3})");
  std::mt19937 random(6);
  for (int round = 0; round < 20; ++round) {
    const Model& model = round % 2 ? byte_level() : sentencepiece();
    const auto drafting = model.start(spec, "e");
    const auto plain = model.start(spec, "e");
    for (int step = 0; step < 30; ++step) {
      const int drafts = random() % 4;
      for (int draft = 0; draft < drafts; ++draft) {
        const Ids allowed = model.allowed(*drafting);
        const TokenId any = random() % (model.tokenizer->size() + 20);
        if (!std::ranges::binary_search(allowed, any)) {
          ASSERT_FALSE(drafting->accept(any));
        }
        ASSERT_TRUE(drafting->accept(allowed.at(random() % allowed.size())));
      }
      if (step % 7 == 3) drafting->recover();
      drafting->take_back(drafts);

      const Ids allowed = model.allowed(*plain);
      ASSERT_EQ(model.allowed(*drafting), allowed);
      const TokenId kept = allowed.at(random() % allowed.size());
      ASSERT_TRUE(plain->accept(kept) && drafting->accept(kept));
    }
  }
}

// A mask takes short cuts that accepting a token does not, so each checks the other.
TEST_F(StructuredOutput, AMaskHoldsExactlyTheTokensThatAreAccepted) {
  const auto in_tag = [](std::string_view style, std::string_view schema) {
    return spec_of(
        StructuralTag,
        fmt::format(
            R"({{"format": {{"type": "triggered_tags", "triggers": ["t"], "at_least_one": true, "tags": [
        {{"begin": "th", "end": "e", "content": {{"type": "json_schema", "style": "{}", "json_schema": {}}}}}]}}}})",
            style, schema));
  };
  const GrammarSpec specs[] = {
      spec_of(JsonObject, ""),
      spec_of(JsonSchema, R"({"type": "string", "pattern": "^[^a]{30,60}b?$", "minLength": 45})"),
      spec_of(JsonSchema,
              R"({"type": "array", "items": {"type": "string", "minLength": 2, "maxLength": 7}})"),
      spec_of(JsonSchema, R"({"type": "string", "pattern": "^[a-z 北]+[.]$", "maxLength": 40})"),
      spec_of(JsonSchema, R"({"type": "string", "pattern": "^.{1,12}$"})"),
      spec_of(
          JsonSchema,
          R"({"type": "array", "items": {"enum": ["the", "then", "a", 1, 12]}, "uniqueItems": true, "minItems": 5})"),
      spec_of(
          JsonSchema,
          R"({"type": "object", "properties": {"the": false}, "propertyNames": {"pattern": "^(the|a.*)$"}, "minProperties": 2})"),
      in_tag("json", R"({"enum": [7, true, "in", {"a": []}]})"),
      in_tag("qwen_xml",
             R"({"properties": {"a": {"type": ["string", "integer"], "maxLength": 9}}, "required": ["a"]})"),
      in_tag(
          "minimax_m3_xml",
          R"({"additionalProperties": {"maxLength": 3}, "propertyNames": {"pattern": "^[a/]?b$"}, "minProperties": 1})"),
  };
  std::mt19937 random(15);
  for (const GrammarSpec& spec : specs) {
    for (const Model* model : {&byte_level(), &sentencepiece()}) {
      const auto constraint = model->start(spec);
      Ids reply;
      while (reply.size() < 30) {
        Ids accepted, closing;
        for (TokenId token = 0; token < model->tokenizer->size(); ++token) {
          if (!constraint->accept(token)) continue;
          constraint->take_back(1);
          accepted.push_back(token);
          if (model->tokenizer->bytes(token).find_first_of("\"\n<>") != std::string_view::npos)
            closing.push_back(token);
        }
        ASSERT_EQ(model->allowed(*constraint), accepted)
            << spec.text << " after " << model->tokenizer->decode(reply, false);
        ASSERT_FALSE(accepted.empty());
        if (accepted == Ids{model->end()}) break;
        const Ids& choices = !closing.empty() && random() % 3 == 0 ? closing : accepted;
        constraint->accept(reply.emplace_back(choices[random() % choices.size()]));
      }
    }
  }
}

TEST_F(StructuredOutput, CachesTheGrammarsThatWereUsedLast) {
  const auto grammar =
      byte_level().compiler.compile(grammar_source(spec_of(JsonSchema, R"({"type": "null"})")));
  EXPECT_EQ(byte_level().compiler.compile(grammar_source(spec_of(JsonSchema, R"({ "type":"null" })"))),
            grammar);

  GrammarCache cache(250);
  const auto source = [](const char* text) { return GrammarSource{GrammarSource::Notation::Ebnf, text}; };
  // Each entry gets an owner of its own, by which the cache tells whether a request holds it.
  const auto insert = [&](const char* text) {
    return cache.insert(source(text), {std::make_shared<int>(), grammar.get()}, 100);
  };
  insert("a");
  insert("b");
  EXPECT_TRUE(cache.find(source("a")));
  insert("c");
  EXPECT_TRUE(cache.find(source("a")) && cache.find(source("c")) && !cache.find(source("b")));

  const auto oldest = cache.find(source("a"));
  cache.find(source("c"));
  const auto newest = insert("d");
  EXPECT_TRUE(cache.find(source("a")) && !cache.find(source("c")));
  EXPECT_THROW(insert("e"), OverBudget);
}

}  // namespace
}  // namespace moesaic
