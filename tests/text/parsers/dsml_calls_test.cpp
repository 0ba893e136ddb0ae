#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

std::string dsml_call(const std::string& parameters) { return dsml(dsml_invoke("f", parameters)); }

TEST(DsmlCalls, TakeATypeFromTheTagWhereTheSchemaAllowsIt) {
  Parsers("", "deepseek_v4")
      .expect({
          {dsml_call(dsml_parameter("maybe", true, "null")), R"(|f{"maybe": "null"})"},
          {dsml_call(dsml_parameter("maybe", false, "null")), R"(|f{"maybe": null})"},
          {dsml_call(dsml_parameter("other", true, "[1]")), R"(|f{"other": "[1]"})"},
          {dsml_call(dsml_parameter("other", false, "[1]")), R"(|f{"other": [1]})"},
          {dsml_call(dsml_parameter("other", false, "no JSON")), R"(|f{"other": "no JSON"})"},
          {dsml_call(dsml_parameter("n", true, "5")), R"(|f{"n": 5})"},
          {dsml_call(dsml_parameter("s", false, "5")), R"(|f{"s": "5"})"},
          {dsml_call(dsml_parameter("s", true, "\n a </parameter>\n")), R"(|f{"s": "\n a </parameter>\n"})"},
          {dsml_call(R"(<｜DSML｜parameter name="other">5</｜DSML｜parameter>)"), R"(|f{"other": 5})"},
      });
}

TEST(DsmlCalls, LoseAWrapperAroundAllTheirArguments) {
  const std::string inner = R"({"s":"a","n":1})";
  Parsers("", "deepseek_v4")
      .expect({
          {dsml_call(dsml_parameter("arguments", false, inner)), "|f" + inner},
          {dsml_call(dsml_parameter("input", true, inner)), "|f" + inner},
          {dsml_call(dsml_parameter("input", false, R"({"x": 1})")), R"(|f{"input": {"x": 1}})"},
          {dsml_call(dsml_parameter("input", false, "{}") + dsml_parameter("n", false, "1")),
           R"(|f{"input": {}, "n": 1})"},
      });
  Parsers("", "deepseek_v4", R"({"properties": {"input": {"type": "object"}, "n": {}}})")
      .expect({{dsml_call(dsml_parameter("input", false, R"({"n": 1})")), R"(|f{"input": {"n": 1}})"}});
}

TEST(DsmlCalls, AreRecoveredFromMissingOrMisspelledMarkers) {
  const std::string call = dsml_invoke("g", "");
  Parsers("deepseek_v4", "deepseek_v4")
      .expect({
          {"a</think>" + call, "[a]|g{}"},
          {"a" + dsml(call), "[a]|g{}"},
          {"</think>b<｜DSML｜toolcalls>\n" + call + "</｜DSML｜tool_calls>", "b|g{}"},
          {"</think><｜DSML｜tool>\n" + call, "|g{}"},
          {"</think>" +
               dsml_call(R"(<｜DSML｜parameter name="s" string="true">a)" + dsml_parameter("n", false, "1")),
           R"(|f{"s": "a", "n": 1})"},
          {"</think>The <｜DSML｜tool> tag", "The <｜DSML｜tool> tag"},
      });
}

}  // namespace
}  // namespace moesaic::test
