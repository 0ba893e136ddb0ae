#include <gmock/gmock.h>

#include <random>

#include "core/error.h"
#include "core/memory_budget.h"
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
    return compiler.compile(spec)->start({{end()}, reasoning_end});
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

void expect_schema(const std::string& schema, const Texts& matching, const Texts& others) {
  expect_language(spec_of(JsonSchema, schema), matching, others);
}

void expect_refusal(const GrammarSpec& spec, const std::string& cause) {
  EXPECT_THAT([&] { byte_level().compiler.compile(spec); },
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
  expect_language(spec_of(Regex, "a|b{0,200}|c{0,200}"), {"a", "bb", ""}, {"ba", "bc"});
  expect_language(spec_of(Regex, "b{1,2}|a|b"), {"a", "bb"}, {"ab"});
  expect_language(spec_of(Regex, "(ab*)?"), {"", "a", "abb"}, {"b"});
  expect_language(spec_of(Regex, "(ab?){2,}"), {"aa", "abaab"}, {"ab", "aabb"});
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

TEST_F(StructuredOutput, EnforcesWhatXGrammarAloneWouldPassOver) {
  expect_schema(R"({"required": ["a"]})", {R"({"a": 1})", R"({"a": 1, "b": 2})"}, {"{}", "1"});
  expect_schema(R"({"type": "string", "enum": ["a", 1]})", {R"("a")"}, {"1"});
  expect_schema(R"({"type": "string", "maxLength": 2})", {R"("北a")"}, {R"("abc")", "\"\t\"", "\"\x01\""});
  expect_schema(R"({"type": "string", "pattern": "^北.$"})", {R"("北a")"},
                {R"("北"")", R"("北\")", "\"北\n\""});
  expect_schema(R"({"type": "array", "minItems": 1})", {R"([1, "a"])"}, {"[]"});
  expect_schema(
      R"({"$ref": "#/$defs/a%20b", "maximum": 5, "$defs": {"a b": {"type": "integer", "maximum": 9}}})",
      {"5"}, {"6", "1.5"});
  expect_schema(R"({"allOf": [{"properties": {"a": {"type": "number"}}, "required": ["a"]},
                              {"properties": {"a": {"type": "integer"}, "b": {"const": 1}}, "required": ["b"]}]})",
                {R"({"a": 1, "b": 1})"}, {R"({"a": 1})", R"({"a": 1.5, "b": 1})"});
  expect_schema(R"({"properties": {"a": {"type": "null"}, "b": {"type": "null"}},
                    "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})",
                {R"({"a": null})", R"({"b": null})"}, {"{}", R"({"a": 1})"});
  expect_schema(R"({"propertyNames": {"maxLength": 1}, "additionalProperties": false})", {"{}"},
                {R"({"a": 1})"});
}

TEST_F(StructuredOutput, TakesTheSchemasThatClientsGenerate) {
  expect_schema(R"({"type": "object", "title": "Tree", "additionalProperties": false, "required": ["not"],
      "properties": {"not": {"type": "array", "items": {"$ref": "#", "description": "if"}, "uniqueItems": false}}})",
                {R"({"not": [{"not": []}]})"}, {R"({"not": [{}]})"});
  expect_schema(
      R"({"oneOf": [{"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B"}], "discriminator": {"propertyName": "k"},
      "$defs": {"A": {"properties": {"k": {"const": "a"}}, "required": ["k"]}, "unused": {"not": {}},
                "B": {"properties": {"k": {"const": "b"}}, "required": ["k"]}}})",
      {R"({"k": "b"})"}, {R"({"k": "c"})"});
  expect_schema(R"({"type": ["string", "null"], "format": "date"})", {"null", R"("2024-02-01")"},
                {R"("today")"});
  expect_schema(R"({"oneOf": [{"type": "null"}, {"type": "integer", "format": "int32"}]})", {"null", "1"},
                {"true"});
  expect_schema(R"({"format": "email"})", {R"("a.b@c.org")"}, {R"("a@")"});
  expect_schema(R"({"format": "uuid4"})", {R"("0123abcd-0123-4567-89ab-0123456789ab")"},
                {R"("0123abcd-0123-1567-89ab-0123456789ab")"});
  expect_schema("{}", {"1", R"({"a": []})"}, {"a"});
}

TEST_F(StructuredOutput, RefusesByNameWhatItCannotEnforce) {
  const std::pair<const char*, const char*> schemas[] = {
      {"{", "invalid JSON"},
      {"false", "object or true"},
      {R"({"items": {"not": {}}})", "'not'"},
      {R"({"uniqueItems": true})", "'uniqueItems'"},
      {R"({"type": "number", "multipleOf": 0.5})", "multipleOf"},
      {R"({"format": "colour"})", "'colour'"},
      {R"({"pattern": "a+", "maxLength": 3})", "maxLength is not supported"},
      {R"({"pattern": "(?=b)a"})", "Lookahead"},
      {R"({"pattern": "a\"b"})", "JSON escapes"},
      {R"({"enum": [1, 5], "minimum": 2})", "'minimum'"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "oneOf"},
      {R"({"allOf": [{"additionalProperties": false}, {"properties": {"a": {}}}]})",
       "'additionalProperties'"},
      {R"({"properties": {"a": {}}, "patternProperties": {"a": {}}})", "'patternProperties'"},
      {R"({"minProperties": 2})", "'minProperties'"},
      {R"({"$ref": "other.json"})", "'$ref'"},
      {R"({"$ref": "#/nowhere"})", "points to nothing"},
      {R"({"$ref": "#"})", "Circular"},
      {R"({"$ref": "#", "type": "object"})", "nested more than"},
      {R"({"required": "a"})", "'required'"},
      {R"({"type": "text"})", "text"},
      {R"({"type": ["null", "null", "null", "null", "null", "null", "null", "null"]})", "up to 7"},
      {R"({"allOf": [{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},
                     {},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}]})",
       "over 64 parts"},
  };
  for (const auto& [schema, cause] : schemas) expect_refusal(spec_of(JsonSchema, schema), cause);
  for (int attempt = 0; attempt < 2; ++attempt) expect_refusal(spec_of(Regex, R"((a)\1)"), "\\1");
  expect_refusal(spec_of(Regex, "a{0,140}b{0,140}["), "rule root");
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
  expect_refusal(spec_of(JsonSchema, repeated(R"({"items":)", 100) + "{}" + repeated("}", 100)),
                 "nested more than 64");
  expect_refusal(spec_of(JsonSchema, R"({"required": [)" + repeated(R"("a", )", 2000) + R"("a"]})"),
                 "more than 1024");
  std::string doubling = R"({"$ref": "#/0", "40": {})";
  for (int level = 0; level < 40; ++level)
    doubling +=
        fmt::format(R"(, "{0}": {{"allOf": [{{"$ref": "#/{1}"}}, {{"$ref": "#/{1}"}}]}})", level, level + 1);
  expect_refusal(spec_of(JsonSchema, doubling + "}"), "expands to more than");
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
}

TEST_F(StructuredOutput, AllowsOnlyEndTokensOnceItHasEnded) {
  const Model& model = byte_level();
  const TokenId a = model.encode("a").at(0);
  const TokenId b = model.encode("b").at(0);
  const auto constraint =
      model.compiler.compile(spec_of(Regex, "[ab]"))->start({.end_tokens = {model.end(), b}});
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
      drafting->take_back(drafts);

      const Ids allowed = model.allowed(*plain);
      ASSERT_EQ(model.allowed(*drafting), allowed);
      const TokenId kept = allowed.at(random() % allowed.size());
      ASSERT_TRUE(plain->accept(kept) && drafting->accept(kept));
    }
  }
}

TEST_F(StructuredOutput, CachesTheGrammarsThatWereUsedLast) {
  const auto grammar = byte_level().compiler.compile(spec_of(JsonSchema, R"({"type": "null"})"));
  EXPECT_EQ(byte_level().compiler.compile(spec_of(JsonSchema, R"({"title": "Same", "type": "null"})")),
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
