#pragma once

#include <array>
#include <string_view>

// Where several formats share a name, a model uses the first whose markers are tokens of its vocabulary, or
// else the last.
namespace moesaic {

struct ReasoningFormat {
  std::string_view name;
  std::string_view open = "<think>";
  std::string_view close = "</think>";
  bool reasons_by_default = true;
};

inline constexpr std::array kReasoningFormats = {
    ReasoningFormat{.name = "deepseek_r1"},
    ReasoningFormat{.name = "deepseek_v3", .reasons_by_default = false},
    ReasoningFormat{.name = "pangu"},
    ReasoningFormat{.name = "pangu", .open = "[unused16]", .close = "[unused17]"},
    ReasoningFormat{.name = "qwen3"},
};

// What stands between the markers of a block.
enum class CallSyntax {
  JsonObject,    // {"name": N, "arguments": {...}}
  JsonArray,     // several of those
  NameThenJson,  // N<｜tool▁sep｜>{...}
  FencedJson,    // function<｜tool▁sep｜>N, a newline, and the arguments in a Markdown fence
  Xml,           // <function=N>, <parameter=K>V</parameter> for each argument, </function>
};

inline constexpr std::string_view kDeepSeekSeparator = "<｜tool▁sep｜>";

struct CallFormat {
  std::string_view name;
  CallSyntax syntax;
  std::string_view open = "<tool_call>";
  std::string_view close = "</tool_call>";
  // Around all of a reply's blocks, in some formats.
  std::string_view section_open = {};
  std::string_view section_close = {};
};

constexpr CallFormat deepseek_calls(std::string_view name, CallSyntax syntax) {
  return {name,
          syntax,
          "<｜tool▁call▁begin｜>",
          "<｜tool▁call▁end｜>",
          "<｜tool▁calls▁begin｜>",
          "<｜tool▁calls▁end｜>"};
}

inline constexpr std::array kCallFormats = {
    deepseek_calls("deepseek_v3", CallSyntax::FencedJson),
    deepseek_calls("deepseek_v31", CallSyntax::NameThenJson),
    CallFormat{"hermes", CallSyntax::JsonObject},
    CallFormat{"pangu", CallSyntax::JsonArray, "<|tool_call_start|>", "<|tool_call_end|>"},
    CallFormat{"pangu", CallSyntax::JsonArray, "[unused11]", "[unused12]"},
    CallFormat{"qwen3_coder", CallSyntax::Xml},
    CallFormat{"qwen3_xml", CallSyntax::Xml},
};

// What the grammar of ToolChoice::Required allows: the whole answer is one block.
inline constexpr CallFormat kRequiredCalls{"", CallSyntax::JsonArray, "", ""};

}  // namespace moesaic
