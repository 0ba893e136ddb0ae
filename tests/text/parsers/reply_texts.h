#pragma once

#include <string>

// These helpers spell replies in the formats of several families.
namespace moesaic::test {

inline std::string block(const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; }
inline std::string hermes(const std::string& name, const std::string& arguments) {
  return block(R"({"name": ")" + name + R"(", "arguments": )" + arguments + "}");
}
inline std::string parameter(const std::string& key, const std::string& value) {
  return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}
inline std::string function(const std::string& name, const std::string& parameters) {
  return "<function=" + name + ">\n" + parameters + "</function>";
}

inline std::string invoke(const std::string& name, const std::string& parameters) {
  return "<invoke name=\"" + name + "\">\n" + parameters + "</invoke>\n";
}
inline std::string named(const std::string& key, const std::string& value) {
  return "<parameter name=\"" + key + "\">" + value + "</parameter>\n";
}
inline std::string minimax(const std::string& calls) {
  return "<minimax:tool_call>\n" + calls + "</minimax:tool_call>";
}
inline std::string dsml(const std::string& calls, const std::string& word = "tool_calls") {
  return "<｜DSML｜" + word + ">\n" + calls + "</｜DSML｜" + word + ">";
}
inline std::string dsml_invoke(const std::string& name, const std::string& parameters) {
  return "<｜DSML｜invoke name=\"" + name + "\">\n" + parameters + "</｜DSML｜invoke>\n";
}
inline std::string dsml_parameter(const std::string& key, bool is_string, const std::string& value) {
  return "<｜DSML｜parameter name=\"" + key + "\" string=\"" + (is_string ? "true" : "false") + "\">" +
         value + "</｜DSML｜parameter>\n";
}
inline const std::string kMark = "]<]minimax[>[";
inline std::string element(const std::string& name, const std::string& content) {
  return kMark + "<" + name + ">" + content + kMark + "</" + name + ">";
}
inline std::string m3_invoke(const std::string& name, const std::string& elements) {
  return kMark + "<invoke name=\"" + name + "\">" + elements + kMark + "</invoke>\n";
}
inline std::string m3(const std::string& calls) { return element("tool_call", "\n" + calls); }
inline std::string glm(const std::string& body) { return "<tool_call>" + body + "</tool_call>"; }
inline std::string arg(const std::string& key, const std::string& value, const std::string& gap = "") {
  return "<arg_key>" + key + "</arg_key>" + gap + "<arg_value>" + value + "</arg_value>" + gap;
}
inline const std::string kAnalysis = "<|channel|>analysis<|message|>";
inline const std::string kFinal = "<|channel|>final<|message|>";
inline const std::string kNext = "<|end|><|start|>assistant";
inline std::string addressed(const std::string& recipient) {
  return "<|channel|>commentary to=" + recipient + " <|constrain|>json<|message|>";
}

}  // namespace moesaic::test
