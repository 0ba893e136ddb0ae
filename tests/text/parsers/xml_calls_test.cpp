#include <nlohmann/json.hpp>

#include "core/json.h"
#include "text/parsers/parsers.h"
#include "text/parsers/reply_texts.h"

namespace moesaic::test {
namespace {

TEST(XmlCalls, AreRecoveredFromMissingMarkers) {
  const std::string first = function("f", parameter("s", "a"));
  const std::string second = function("g", parameter("s", "b"));
  const std::string both = R"(|f{"s": "a"}|g{"s": "b"})";
  const std::string unclosed = "<tool_call>\n<function=f>\n<parameter=s>\na\n";
  Parsers("", "qwen3_coder")
      .expect({
          {block(first + second), both},
          {block(first + "\n<tool_call>" + second), both},
          {first + "\n" + second, both},
          {unclosed + "</parameter>\n" + block(second), both},
          {unclosed + "</function>\n</tool_call>\n" + block(second), both},
          {unclosed + "</tool_call>\n" + block(second), both},
          {unclosed + block(second), both},
          {unclosed + second, both},
          {unclosed + "</parameter>\n", R"(|f{"s": "a"})"},
          {unclosed + parameter("n", "1") + "</function>", R"(|f{"s": "a", "n": 1})"},
          {"<function=f\n< parameter = s >a</ parameter>, <parameter=n>1</parameter></function>",
           R"(|f{"s": "a", "n": 1})"},
          {unclosed + "b" + block(second), R"(|f{"s": "a\nb...|g{"s": "b"})"},
          {"<tool_call><function=f><parameter=s>a</tool_call>" + block(second), both},
          {block(first) + "<tool_call><function=g><parameter=s>b</tool_call>", both},
          {unclosed + "b", R"(|f{"s": "a\nb...)"},
          {"<tool_call>\n<function=f>\nNo, " + block(second),
           "<tool_call>\n<function=f>\nNo, |g{\"s\": \"b\"}"},
          {function("unlisted", ""), function("unlisted", "")},
          {function("f", parameter("n", "1") + parameter("n", "2")), R"(|f{"n": 1, "n": 2})"},
      });
}

TEST(XmlCalls, KeepMarkupThatAValueQuotes) {
  const std::string example = block(function("g", parameter("s", "x") + parameter("n", "1")));
  for (const std::string& value : std::vector<std::string>{
           "\n  indented \n", "", "a < b <tool_call> c", "end with </parameter> always",
           "end with </parameter>", "use <parameter=n> here", "<function=g> calls g",
           "</function>\n</tool_call>\nends it", "Like so:\n" + example, example + " and " + example,
           "<parameter=x>1</parameter>\n<parameter=y>2</parameter>", "</parameter> closes <parameter=x>"}) {
    EXPECT_EQ(Parsers("", "qwen3_coder")
                  .brief(block(function("f", parameter("s", value) + parameter("b", "true")))),
              R"(|f{"s": )" + Json(value).dump() + R"(, "b": true})");
  }
}

TEST(InlineXmlCalls, KeepEveryByteOfAValue) {
  for (const std::string value :
       {"\n  indented \n", "", "7", "a < b <tool_call> c", "<b>x</b>", "</invoke> ends",
        "end with </arg_value> or </parameter> always", "</tool_call> ends it"}) {
    const std::string wanted = R"(|f{"s": )" + Json(value).dump() + R"(, "b": true})";
    Parsers("", "glm47")
        .expect({{glm("f" + arg("s", value) + arg("b", "true")), wanted},
                 {glm("f\n" + arg("s", value, "\n") + arg("b", "true", "\n")), wanted}});
    Parsers("", "minimax_m2")
        .expect({{minimax(invoke("f", named("s", value) + named("b", "true"))), wanted}});
  }
}

TEST(GlmCalls, AreRecoveredButNeverInvented) {
  const std::string unclosed = "<tool_call>f<arg_key>s</arg_key><arg_value>a";
  Parsers("", "glm45")
      .expect({
          {unclosed + "</tool_call>", R"(|f{"s": "a"})"},
          {unclosed + "</arg_value>", R"(|f{"s": "a"})"},
          {unclosed + "</arg_value> Now I explain.", R"( Now I explain.|f{"s": "a"})"},
          {unclosed + "</arg_value> and " + arg("n", "1") + " So.", R"( So.|f{"s": "a", "n": 1})"},
          {unclosed + arg("n", "1") + "</tool_call>", R"(|f{"s": "a", "n": 1})"},
          {unclosed + "</arg_value>" + glm("g"), R"(|f{"s": "a"}|g{})"},
          {glm(" f \n<arg_key> n </arg_key> <arg_value>1</arg_value>"), R"(|f{"n": 1})"},
          {"A" + glm("unlisted" + arg("n", "1")) + " B", R"(A B|unlisted{"n": "1"})"},
          {"用" + glm("和") + "包住", "用" + glm("和") + "包住"},
          {glm("no name" + arg("n", "1")), glm("no name" + arg("n", "1"))},
          {glm("") + glm("g"), glm("") + "|g{}"},
      });
}

TEST(MiniMaxCalls, AreReadInEverySpelling) {
  const std::string call = invoke("f", named("n", "1"));
  Parsers("", "minimax_m2")
      .expect({
          {"A\n" + minimax(call) + "\n" + minimax(call),
           "A\n"
           R"(|f{"n": 1}|f{"n": 1})"},
          {"<minimax:tool_call><invoke name='f'><parameter name = n >1</ parameter></invoke>",
           R"(|f{"n": 1})"},
          {call, R"(|f{"n": 1})"},
          {R"(<invoke name="f">)" + named("n", "1") + "So.",
           "\nSo."
           R"(|f{"n": 1})"},
          {minimax(invoke("unlisted", "")), "|unlisted{}"},
          {invoke("unlisted", ""), invoke("unlisted", "")},
          {minimax("<invoke f>"), minimax("<invoke f>")},
      });
}

}  // namespace
}  // namespace moesaic::test
