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
