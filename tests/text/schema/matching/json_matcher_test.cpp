#include <gmock/gmock.h>

#include <random>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "text/schema/matching/value_matcher.h"

namespace moesaic {
namespace {

using Texts = std::vector<std::string>;

std::optional<ValueMatcher> after(const Schema& schema, std::string_view text) {
  ValueMatcher matcher(schema);
  for (const char byte : text) {
    if (!matcher.push(byte)) return std::nullopt;
  }
  return matcher;
}

// A random walk must never stand where it can neither end nor go on.
void expect_no_dead_end(const Schema& schema, std::string_view source) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  for (int copy = 0; copy < 12; ++copy) bytes += "\",]}\n<>";
  std::mt19937 random(15);
  for (int round = 0; round < 12; ++round) {
    ValueMatcher matcher(schema);
    std::string text;
    for (int step = 0; step < 60 && !(matcher.is_complete() && random() % 4 == 0); ++step) {
      std::ranges::shuffle(bytes, random);
      const auto next =
          std::ranges::find_if(bytes, [&](char byte) { return ValueMatcher(matcher).push(byte); });
      ASSERT_TRUE(next != bytes.end() || matcher.is_complete()) << source << " is stuck after " << text;
      if (next == bytes.end()) break;
      matcher.push(*next);
      text += *next;
    }
  }
}

void expect_texts(const Schema& schema, std::string_view source, const Texts& values, const Texts& others) {
  const auto takes = [&](std::string_view text) {
    const std::optional<ValueMatcher> matcher = after(schema, text);
    return matcher && matcher->is_complete();
  };
  for (const std::string& text : values) EXPECT_TRUE(takes(text)) << source << " on " << text;
  for (const std::string& text : others) EXPECT_FALSE(takes(text)) << source << " on " << text;
}

void expect_values(std::string_view source, const Texts& values, const Texts& others,
                   const SchemaOptions& options = {}) {
  const Schema schema = Schema::compile(source, options);
  expect_texts(schema, source, values, others);
  expect_no_dead_end(schema, source);
}

// The matcher must refuse the text's last byte, and no earlier one.
void expect_stop(std::string_view source, std::string_view text) {
  const Schema schema = Schema::compile(source, {});
  EXPECT_TRUE(after(schema, text.substr(0, text.size() - 1))) << source << " on " << text;
  EXPECT_FALSE(after(schema, text)) << source << " on " << text;
}

void expect_fault(const std::string& source, const std::string& cause) {
  EXPECT_THAT([&] { Schema::compile(source, {}); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)))
      << source.substr(0, 200);
}

TEST(JsonMatcher, TakesJsonAndNothingElse) {
  expect_values("{}",
                {"null", "-0.5", "1e-08", "[]", R"({"a": [1, {"北": true}], "b":false})", "[\n1 ,\t2\r]"},
                {"", " 1", "1 ", "01", "1.", "-", "+1", "nul", "[1,]", "[,]", "[1}", "{1:2}", R"({"a"})",
                 R"({"a":1,})", "[  1]", "1,2", R"({"a":1,"a":2})", "1e999"});
  expect_values("{}", {R"({"a":[1,2]})"}, {"[ ]"}, {.max_spaces = 0});
  const Schema any = Schema::compile("true", {});
  EXPECT_TRUE(after(any, std::string(schema::kMaxDepth, '[')));
  EXPECT_FALSE(after(any, std::string(schema::kMaxDepth + 1, '[')));
}

TEST(JsonMatcher, LengthsCountCharactersHoweverTheyAreSpelt) {
  expect_values(R"({"type": "string", "minLength": 2, "maxLength": 2})",
                {R"("北a")", R"("\n\"")", R"("\\\/")", R"("\u00e9\u0001")", R"("\ud83d\uDE42🙂")"},
                {R"("a")", R"("abc")", "\"a\t\"", R"("a\x")", R"("a\ud83d")", R"("\ude42a")", "\"a\xC0\x80\"",
                 "\"a\xED\xA0\x80\"", "\"a\xF4\x90\x80\x80\""});
  expect_stop(R"({"maxLength": 1})", R"("a\)");
  expect_stop(R"({"const": "é"})", R"("\u01)");
  expect_stop(R"({"const": "é"})", "\"\xC4");
  const std::string letters(300, 'x');
  expect_values(R"({"minLength": 300, "maxLength": 301, "pattern": "^x+$"})", {'"' + letters + '"'},
                {'"' + letters + "xx\"", R"("x")"});
}

TEST(JsonMatcher, StringKeywordsHoldTogether) {
  expect_values(R"({"pattern": "\\S"})", {R"("buy milk")", "1"}, {R"(" ")", R"("")"});
  expect_values(R"({"pattern": "^a\"b\\\\$"})", {R"("a\"b\\")"}, {R"("ab")"});
  expect_values(R"({"type": "string", "format": "uri", "minLength": 1, "maxLength": 19})",
                {R"("https://a.example/b")"}, {R"("https://a.example/bc")", R"("a b")"});
  expect_values(R"({"type": "string", "format": "date", "pattern": "-29$"})", {R"("2024-02-29")"},
                {R"("2023-02-29")", R"("2024-02-28")"});
  expect_values(R"({"format": "colour"})", {R"("anything")"}, {});
  expect_values(R"({"enum": ["a", "bb", 1], "minLength": 2})", {R"("bb")", "1"}, {R"("a")"});
}

TEST(JsonMatcher, NumbersKeepToTheirBoundsAndSteps) {
  expect_values(R"({"type": "number", "minimum": 1e-8, "maximum": 1e-7})", {"5e-08", "0.00000001"},
                {"0", "1e-6"});
  expect_values(R"({"type": "integer", "multipleOf": 5, "minimum": 0})", {"0", "1000005"},
                {"-5", "7", "5.0"});
  expect_values(R"({"type": "number", "multipleOf": 0.01, "exclusiveMaximum": 1})", {"0.07", "-3.5"},
                {"1", "0.005"});
  expect_values(R"({"minimum": 1, "exclusiveMinimum": true, "maximum": 2, "exclusiveMaximum": false})",
                {"2", "1.5"}, {"1"});
  expect_values(R"({"type": "number", "not": {"type": "integer"}})", {"1.5"}, {"1", "1.0"});
  expect_values(R"({"enum": [1, 2.5, 10.0]})", {"1", "2.5", "10", "10.0"}, {"2", "1.0"});
}

TEST(JsonMatcher, RequiredPropertiesComeInOrderAndOthersWhereTheModelLikes) {
  const std::string_view source =
      R"({"properties": {"a": {}, "b": {"type": "null"}, "c": {}}, "required": ["a", "c"]})";
  expect_values(source, {R"({"a":1,"c":1})", R"({"a":1,"c":1,"b":null})", R"({"b":null,"a":1,"c":1,"bb":1})"},
                {R"({"a":1})", R"({"c":1,"a":1})", R"({"x":1,"a":1,"c":1})", R"({"a":1,"c":1,"b":1})",
                 R"({"a":1,"c":1,"a":1})"});
  expect_values(source, {R"({"x":1,"c":1,"a":1})"}, {R"({"x":1,"c":1})"}, {.any_order = true});
  expect_values(source, {R"({"a":1,"c":1})"}, {R"({"a":1,"c":1,"x":1})"}, {.closes_objects = true});
  const std::string_view two_orders = R"({"properties": {"a": {}, "b": {}}, "required": ["b", "a"]})";
  expect_values(two_orders, {R"({"a":1,"b":1})", R"({"b":1,"a":1})"}, {R"({"b":1})"});
  expect_values(two_orders, {R"({"a":1,"b":1})"}, {R"({"b":1,"a":1})"}, {.closes_objects = true});
  expect_values(R"({"properties": {"a": {"required": true}}})", {R"({"a":1})"}, {"{}"});
}

TEST(JsonMatcher, NamesOfPropertiesFollowTheirRules) {
  expect_values(R"({"properties": {"ab": {"maximum": 5}}, "additionalProperties": false,
                    "patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 2}}})",
                {R"({"ab":3,"a":9,"b":2.5,"axb":9})"},
                {R"({"ab":1})", R"({"ab":6})", R"({"axb":2.5})", R"({"c":1})"});
  expect_values(R"({"propertyNames": {"enum": ["x", "y"]}, "minProperties": 2})", {R"({"y":1,"x":1})"},
                {R"({"x":1})", R"({"x":1,"z":1})"});
  expect_values(
      R"({"type": "object", "propertyNames": {"pattern": "^(a|b.*)$"}, "minProperties": 3, "additionalProperties": {"const": 0}})",
      {R"({"a":0,"b":0,"bb":0})"}, {R"({"a":0,"b":0,"b":0})"});
  expect_stop(R"({"propertyNames": {"pattern": "^(a|b.*)$"}})", R"({"a":0,"a)");
  expect_stop(R"({"properties": {"a": {}, "b": {}}, "required": ["b"], "maxProperties": 1})", R"({"a)");
  expect_stop(R"({"properties": {"a": {}}, "additionalProperties": false})", R"({"a":1,)");
  expect_values(
      R"({"allOf": [{"properties": {"a": {}}}, {"$ref": "#/$defs/B"}], "unevaluatedProperties": false,
                    "$defs": {"B": {"properties": {"b": {}}}}})",
      {R"({"a":1,"b":1})"}, {R"({"c":1})"});
}

TEST(JsonMatcher, PropertiesDependOnOthers) {
  for (const char* source :
       {R"({"dependentRequired": {"card": ["cvc"]}})", R"({"dependencies": {"card": ["cvc"]}})",
        R"({"dependentSchemas": {"card": {"required": ["cvc"]}}})"})
    expect_values(source, {"{}", R"({"cvc":1})", R"({"card":1,"cvc":1})", R"({"cvc":1,"card":1})"},
                  {R"({"card":1})"});
  expect_values(
      R"({"if": {"properties": {"k": {"const": 1}}, "required": ["k"]}, "then": {"required": ["a"]}, "else": {"maxProperties": 1}})",
      {R"({"k":1,"a":0})", R"({"k":2})", "{}"}, {R"({"k":1})", R"({"k":2,"a":0})"});
}

TEST(JsonMatcher, ManyDependenciesDoNotMultiply) {
  std::string pairs;
  for (int index = 0; index < 40; ++index) pairs += fmt::format(R"("a{0}": ["b{0}"], )", index);
  expect_values(R"({"dependentRequired": {)" + pairs + R"("b7": ["c"]}})",
                {R"({"a1":0,"a39":0,"b39":0,"b1":0})", R"({"c":0,"a7":0,"b7":0})"},
                {R"({"a1":0,"b2":0})", R"({"a7":0,"b7":0})"});
  expect_stop(
      R"({"properties": {"a": {}, "b": {}, "d": {}}, "additionalProperties": false, "dependentRequired": {"a": ["b"], "b": ["c"]}})",
      R"({"a)");
  expect_stop(R"({"dependentRequired": {"a": ["b"]}, "maxProperties": 2})", R"({"x":0,"a")");
  expect_values(R"({"not": {"dependentRequired": {"a": ["b", "c"]}}})", {R"({"a":0,"b":0})"},
                {"{}", R"({"a":0,"b":0,"c":0})"});
}

TEST(JsonMatcher, ArraysFollowTheirRules) {
  for (
      const char* source :
      {R"({"prefixItems": [{"type": "null"}], "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3})",
       R"({"items": [{"type": "null"}], "additionalItems": {"type": "boolean"}, "minItems": 2, "maxItems": 3})"})
    expect_values(source, {"[null,true]", "[null,true,false]"},
                  {"[null]", "[true,true]", "[null,null]", "[null,true,true,true]"});
  expect_stop(R"({"prefixItems": [{}], "items": false})", "[1,");
  const std::string_view contains =
      R"({"type": "array", "allOf": [{"contains": {"const": 1}}, {"contains": {"const": 2}}], "maxItems": 3})";
  expect_values(contains, {"[2,0,1]", "[1,2]"}, {"[]", "[1,1,1]"});
  expect_stop(contains, "[0,0");
}

TEST(JsonMatcher, UniqueItemsAreNeverRepeated) {
  const std::string_view colours =
      R"({"type": "array", "items": {"enum": ["é", "red", "rose", 1, null]}, "uniqueItems": true})";
  expect_values(colours, {R"(["rose","red",null,1,"é"])"}, {R"(["red","red"])", R"(["é","\u00e9"])"});
  for (const char* text : {R"(["red","re)", R"(["red","rose","r)", R"(["é","\)", "[1,1", "[null,n",
                           R"(["rose","red",null,1,"é",)"})
    expect_stop(colours, text);
  expect_values(
      R"({"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 11}, "uniqueItems": true, "minItems": 11})",
      {"[11,10,9,8,7,6,5,4,3,2,1]"}, {});
  expect_values(R"({"type": "array", "items": {"type": "string"}, "uniqueItems": true})",
                {R"(["a","aa",""])"}, {R"(["a","b","a"])"});
  expect_values(R"({"uniqueItems": true})", {R"([1,true,"1",[1],{"a":1},{"a":2}])"},
                {"[1,1.0]", "[[1],[1.0]]", R"([{"a":1,"b":2},{"b":2, "a":1}])"});
}

TEST(JsonMatcher, AContainerIsSteeredAwayFromAnEarlierItemInTime) {
  const auto set_of = [](const std::string& items) {
    return R"({"type": "array", "uniqueItems": true, "items": )" + items + "}";
  };
  const auto pair_of = [](const std::string& second) {
    return R"({"type": "array", "prefixItems": [{"type": "integer"}, )" + second +
           R"(], "minItems": 2, "maxItems": 2})";
  };
  const std::string record =
      R"({"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "boolean"}},
                                 "required": ["a"], "additionalProperties": false})";
  const std::string constants = R"({"enum": [{"a": [1], "b": 2}, {"a": [3], "b": 2}]})";
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {pair_of(R"({"type": "integer"})"), "[[1,2],[1,23],[2,2]]", "[[1,2],[1,2 "},
      {pair_of(R"({"type": "string"})"), R"([[1,"a"],[1,"ab"]])", R"([[1,"a"],[1,"a")"},
      {pair_of(R"({"enum": ["red", "rose"]})"), R"([[1,"red"],[1,"rose"]])", R"([[1,"red"],[1,"re)"},
      {pair_of(R"({"type": "boolean"})"), "[[1,true],[1,false],[12,true]]", "[[1,true],[1,false],[1,"},
      {record, R"([{"a":""},{"a":"","b":true}])", R"([{"a":"","b":true},{"b":true,"a":"")"},
      {record, R"([{"a":"","b":true},{"a":""}])", R"([{"a":"","b":true},{"a":"","b":false},{"a":"",)"},
      {constants, R"([{"a":[1],"b":2},{"b":2,"a":[3]}])", R"([{"a":[1],"b":2},{"b":2,"a":[1)"},
      {constants, "[]", R"([{"a":[1],"b":2},{"b":2,"a":[3]},)"},
      {set_of(R"({"enum": [1, 2]})"), "[[],[1,2],[2,1],[1],[2]]", "[[1,2],[1],[1"},
  };
  for (const auto& [items, value, stop] : cases) {
    expect_values(set_of(items), {value}, {});
    expect_stop(set_of(items), stop);
  }
}

TEST(JsonMatcher, OneOfMeansExactlyOne) {
  expect_values(R"({"oneOf": [{"type": "integer"}, {"minimum": 2}]})", {"1", "2.5", "null"}, {"3", "1.5"});
  expect_values(R"({"type": "string", "oneOf": [{"pattern": "a"}, {"maxLength": 1}]})", {R"("b")", R"("ba")"},
                {R"("a")", R"("bb")"});
  expect_values(R"({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
                {R"({"a":1})", R"({"b":1})"}, {"{}", R"({"a":1,"b":1})"});
  expect_values(
      R"({"type": "array", "oneOf": [{"items": {"type": "null"}}, {"items": {"type": "boolean"}}]})",
      {"[null]", "[true]"}, {"[]", "[null,true]"});
  expect_values(
      R"({"type": "object", "oneOf": [{"properties": {"a": {}, "b": {}}, "additionalProperties": false},
                                               {"properties": {"b": {}, "c": {}}, "additionalProperties": false}]})",
      {R"({"b":1,"a":1})", R"({"c":1})"}, {"{}", R"({"b":1})", R"({"a":1,"c":1})"});
  expect_values(R"({"not": {"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]}})", {"6", "5", "null"},
                {"2", "9"});
  expect_values(R"({"type": "object", "discriminator": {"propertyName": "k"},
                    "oneOf": [{"properties": {"k": {"const": "a"}, "n": {"type": "null"}}}, {"properties": {"k": {"const": "b"}}}]})",
                {R"({"k":"a"})", R"({"k":"b","n":1})"}, {R"({"n":1})", R"({"k":"a","n":1})"});
}

TEST(JsonMatcher, ManyTagsAndConditionsDoNotMultiply) {
  std::string alternatives, conditions;
  for (int tag = 0; tag < 40; ++tag) {
    const std::string is_tag =
        fmt::format(R"({{"properties": {{"k": {{"const": {}}}}}, "required": ["k"]}})", tag);
    alternatives +=
        fmt::format(R"({}{{"allOf": [{}, {{"required": ["p{}"]}}]}})", tag ? "," : "", is_tag, tag);
    conditions +=
        fmt::format(R"({}{{"if": {}, "then": {{"required": ["p{}"]}}}})", tag ? "," : "", is_tag, tag);
  }
  for (const std::string& source :
       {R"({"oneOf": [)" + alternatives + "]}", R"({"allOf": [)" + conditions + "]}"})
    expect_texts(Schema::compile(source, {}), "40 tags", {R"({"k":39,"p39":0})"}, {R"({"k":39,"p38":0})"});
}

TEST(JsonMatcher, ManyAlternativesWithoutATagAreToldApartByWhatTheyRequire) {
  std::string alternatives;
  for (int index = 0; index < 12; ++index) {
    alternatives += fmt::format(
        R"({1}{{"properties": {{"a{0}": {{"type": "integer"}}, "b{0}": {{"type": "null"}}}}, "required": ["a{0}", "b{0}"]}})",
        index, index ? "," : "");
  }
  expect_values(R"({"type": "object", "oneOf": [)" + alternatives + "]}",
                {R"({"a3":1,"b3":null})", R"({"a11":1,"b11":null,"x":1})"},
                {"{}", R"({"a3":1})", R"({"a3":1,"b3":null,"a4":1,"b4":null})"});
}

TEST(JsonMatcher, AOneOfMayListThousandsOfConstants) {
  std::string constants;
  for (int index = 0; index < 2000; ++index)
    constants += fmt::format(R"({{"const": {}, "title": "t"}},)", index);
  const WorkGuard guard(std::chrono::minutes(1), 64 << 20);
  expect_texts(Schema::compile(R"({"oneOf": [)" + constants + R"({"const": "a"}]})", {}), "constants",
               {"1999", R"("a")"}, {"2000"});
  expect_values(R"({"oneOf": [{"const": 1}, {"const": 2}, {"const": 1.0}]})", {"2"}, {"1"});
}

TEST(JsonMatcher, ConstantsMayBeContainers) {
  expect_values(R"({"enum": [{"a": [1, null]}, [], true]})", {R"({"a": [1,null]})", "[]", "true"},
                {R"({"a":[1]})", R"({"a":[1,null],"b":1})", "[1]", "false"});
  expect_values(R"({"type": "array", "not": {"const": [1]}})", {"[]", "[2]", "[1,1]"}, {"[1]", "[1.0]"});
}

TEST(JsonMatcher, FollowsReferences) {
  expect_values(
      R"({"type": "object", "properties": {"not": {"type": "array", "items": {"$ref": "#"}}}, "required": ["not"]})",
      {R"({"not":[{"not":[]}]})"}, {R"({"not":[{}]})"});
  expect_values(
      R"({"$ref": "#/$defs/a%20b~1c", "maximum": 5, "$defs": {"a b/c": {"type": "integer"}, "unused": {"type": 7}}})",
      {"5"}, {"6", "1.5"});
  expect_values(
      R"({"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a", "maximum": 5, "definitions": {"a": {"type": "integer"}}})",
      {"6"}, {"1.5"});
  expect_values(
      R"({"$id": "https://a.example/root.json", "prefixItems": [{"$ref": "#n"}, {"$ref": "https://a.example/part.json"}],
                    "$defs": {"n": {"$anchor": "n", "type": "null"},
                              "p": {"$id": "part.json", "$ref": "#/$defs/n", "$defs": {"n": {"const": 1}}}}})",
      {"[null,1]"}, {"[1]", "[null,null]"});
  expect_stop(R"({"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Endless"}],
                  "$defs": {"Endless": {"type": "array", "items": {"$ref": "#/$defs/Endless"}, "minItems": 1}}})",
              "[");
}

TEST(JsonMatcher, ARecursiveValueIsTurnedBackBeforeItNestsTooDeeply) {
  const std::string_view tree =
      R"({"type": "array", "items": {"type": "object", "properties": {"c": {"$ref": "#"}}, "required": ["c"]}})";
  const std::string_view list = R"({"type": "object", "properties": {"c": {"$ref": "#"}}})";
  std::string branches, links;
  for (int depth = 2; depth < schema::kMaxDepth; depth += 2) branches += R"([{"c":)";
  for (int depth = 1; depth < schema::kMaxDepth; ++depth) links += R"({"c":)";
  expect_stop(tree, branches + "[{");
  expect_stop(list, links + R"({"c")");
}

TEST(JsonMatcher, AFunctionTakesOnlyTheArgumentsThatItSpeaksOf) {
  const SchemaOptions arguments{.is_arguments = true};
  expect_values("{}", {"{}"}, {R"({"a":1})", "1"}, arguments);
  expect_values(R"({"type": "object"})", {R"({"a":1})"}, {}, arguments);
  expect_values(R"({"allOf": [{"properties": {"a": {"properties": {}}}}], "required": ["b"]})",
                {R"({"a":{"x":1},"b":1})"}, {R"({"b":1,"x":1})"}, arguments);
  expect_values(R"({"properties": {"a": {}}, "additionalProperties": true})", {R"({"x":1})"}, {}, arguments);
}

TEST(JsonMatcher, XmlArgumentsMeanWhatTheirJsonWould) {
  const auto parameter = [](std::string_view name, std::string_view value) {
    return fmt::format("<parameter={}>\n{}\n</parameter>\n", name, value);
  };
  const std::string path = parameter("path", "a \"b\"\n\\ <p>\n");
  expect_values(
      R"({"properties": {"path": {"type": "string", "maxLength": 12}, "n": {"type": "integer"}, "o": {"type": "object"}}, "required": ["path"]})",
      {path, parameter("n", "7") + parameter("path", "7") + parameter("o", "{\n\"a\": \"b\"}"),
       parameter("path", "")},
      {"", path + path, path + parameter("n", "x"), path + parameter("n", "\"7\""),
       path + parameter("n", "7,\"o\":{}"), path + parameter("x", "7"), parameter("path", "</function>"),
       parameter("path", "thirteen long")},
      {.is_arguments = true, .style = ObjectStyle::QwenXml});

  std::string many;
  for (int index = 0; index < 40; ++index) many += parameter(std::to_string(index), "1");
  const Schema any = Schema::compile("true", {.style = ObjectStyle::QwenXml});
  EXPECT_EQ(after(any, many).value().parts().size(), 1);
}

TEST(JsonMatcher, FollowsParametersOnOneLine) {
  const char* schema =
      R"({"properties": {"path": {"type": "string", "maxLength": 12}, "n": {"type": "integer"}}, "required": ["path"]})";
  const std::tuple<ObjectStyle, std::string_view, std::string> styles[] = {
      {ObjectStyle::MiniMaxXml, "<parameter name=\"{}\">{}</parameter>\n", "</invoke>"},
      {ObjectStyle::GlmXml, "<arg_key>{}</arg_key><arg_value>{}</arg_value>", "<arg_key>"},
      {ObjectStyle::GlmXml, "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n", "</tool_call>"}};
  for (const auto& [style, spelling, marker] : styles) {
    const auto parameter = [form = spelling](std::string_view key, std::string_view value) {
      return fmt::format(fmt::runtime(form), key, value);
    };
    const std::string path = parameter("path", "\n<b>\"</b>");
    expect_values(
        schema, {path, parameter("n", "7") + parameter("path", "7"), parameter("path", "")},
        {"", path + path, path + parameter("n", "x"), path + parameter("n", "7\n"), path + parameter("n", ""),
         path + parameter("x", "7"), parameter("path", marker), parameter("path", "thirteen long")},
        {.is_arguments = true, .style = style});

    std::string many;
    for (int index = 0; index < 40; ++index) many += parameter(std::to_string(index), "1");
    const Schema any = Schema::compile("true", {.style = style});
    EXPECT_EQ(after(any, many).value().parts().size(), 1);
  }
}

TEST(JsonMatcher, NeverBeginsANameThatATagCannotHold) {
  const std::pair<ObjectStyle, std::string> styles[] = {
      {ObjectStyle::QwenXml, "<parameter="},
      {ObjectStyle::DeepSeekXml, "<｜DSML｜parameter name=\""},
      {ObjectStyle::MiniMaxM3Xml, "]<]minimax[>[<"}};
  for (const auto& [style, opening] : styles) {
    const SchemaOptions options{.is_arguments = true, .style = style};
    const Schema schema = Schema::compile(R"({"properties": {"a>b": {}, "c": {}}})", options);
    EXPECT_FALSE(after(schema, opening + "a"));
    EXPECT_TRUE(after(schema, opening + "c"));
    EXPECT_THAT([&] { Schema::compile(R"({"required": ["a>b"]})", options); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("cannot write the name `a>b`")));
  }
}

TEST(JsonMatcher, ALongTextIsFreedWithoutRecursion) {
  const Schema schema = Schema::compile(R"({"items": {"type": "string"}, "uniqueItems": true})", {});
  const std::string item = '"' + std::string(200'000, 'a') + '"';
  EXPECT_TRUE(after(schema, '[' + item + ",\"a\"]"));
  EXPECT_FALSE(after(schema, '[' + item + ',' + item));
  schema::SharedList<int> list;
  for (int index = 0; index < 500'000; ++index) list.push(index);
}

TEST(Schema, ARefusalNamesTheKeywordAndThePath) {
  const auto nested = [](const std::string& inner) {
    return R"({"type": "object", "required": ["order"], "$defs": {"Line": {"properties": {"sku": )" + inner +
           R"(}}}, "properties": {"order": {"properties": {"lines": {"items": {"$ref": "#/$defs/Line"}}}}}})";
  };
  const std::pair<const char*, const char*> faults[] = {
      {R"({"pattern": "(a)\\1"})", R"(the pattern "(a)\\1")"},
      {R"({"type": "text"})", R"(the 'type' "text")"},
      {R"({"required": "a"})", "'required' must be a list"},
      {R"({"minLength": -1})", "'minLength' must be a whole number"},
      {R"({"multipleOf": 0})", "'multipleOf' must be a number above 0"},
      {R"("string")", "a schema must be an object"},
      {R"({"$ref": "other.json"})", "the '$ref' other.json points outside"},
      {R"({"$ref": "#/nowhere"})", "the '$ref' #/nowhere points to nothing"},
      {R"({"$dynamicRef": "#a"})", "'$dynamicRef' is not supported"},
      {R"({"contains": {}, "maxContains": 2})", "'maxContains' is not supported"},
      {R"({"not": {"uniqueItems": true}})", "'uniqueItems' is not supported where"},
      {R"({"anyOf": [{"properties": {"a": {}}}, {}], "unevaluatedProperties": false})",
       "'unevaluatedProperties' is not"},
  };
  for (const auto& [inner, cause] : faults)
    expect_fault(nested(inner), std::string("property `order.lines[].sku`: ") + cause);

  expect_fault("{", "invalid JSON");
  expect_fault("false", "no value can satisfy");
  expect_fault(R"({"anyOf": [{"$ref": "#"}, {"type": "null"}]})", "leads back to itself");
  expect_fault(
      R"({"type": "object", "required": ["a"], "properties": {"a": {"type": "object", "required": ["n"],
                   "properties": {"n": {"type": "integer", "minimum": 1.2, "maximum": 1.8}}}}})",
      "property `a.n`: no value can satisfy");
}

}  // namespace
}  // namespace moesaic
