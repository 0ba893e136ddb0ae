#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

// Where several formats share a name, a model uses the first whose markers are tokens of its vocabulary, or
// else the last. A marker that a format lacks is empty.
namespace moesaic {

struct ReasoningFormat {
  std::string_view name;
  std::string_view open = "<think>";
  std::string_view close = "</think>";
  // Some models have a second spelling of each marker.
  std::string_view other_open = {};
  std::string_view other_close = {};
  bool reasons_by_default = true;
  bool needs_open = false;  // A reply without the opening marker is all answer.
};

inline constexpr std::array kReasoningFormats = {
    ReasoningFormat{.name = "deepseek_r1"},
    ReasoningFormat{.name = "deepseek_v3", .reasons_by_default = false},
    ReasoningFormat{.name = "granite",
                    .open = "Here is my thought process:",
                    .close = "Here is my response:",
                    .other_open = "Here's my thought process:",
                    .other_close = "Here's my response:",
                    .needs_open = true},
    ReasoningFormat{.name = "kimi_k2"},
    ReasoningFormat{.name = "pangu"},
    ReasoningFormat{.name = "pangu", .open = "[unused16]", .close = "[unused17]"},
    ReasoningFormat{.name = "qwen3"},
};

// A CallSyntax says what stands between the markers of a block. Each syntax has a reader (call_reader.h) and
// a grammar (text/grammar/tool_grammar.cpp).
enum class CallSyntax {
  JsonObject,    // {"name": N, "arguments": {...}}
  JsonArray,     // an array of such objects
  JsonSequence,  // such objects between semicolons; at the answer's start they need no marker
  NameThenJson,  // N, the separator, {...}
  IdThenJson,    // functions.N:0, the separator, {...}
  FencedJson,    // function, the separator, N, a newline, and the arguments in a Markdown fence
  Xml,           // <function=N>, <parameter=K>V</parameter> for each argument, </function>
};

inline constexpr std::string_view kXmlFunction = "<function=";
inline constexpr std::string_view kCallIdPrefix = "functions.";

struct CallFormat {
  std::string_view name;
  CallSyntax syntax;
  std::string_view open = "<tool_call>";
  std::string_view close = "</tool_call>";
  std::string_view other_open = {};
  std::string_view separator = {};
  // The section markers enclose all of a reply's blocks.
  std::string_view section_open = {};
  std::string_view section_close = {};
  // The lead follows the first marker of a call, and distinguishes a real marker from a quoted one.
  std::string_view lead = {};

  constexpr std::array<std::string_view, 3> openers() const { return {section_open, open, other_open}; }

  // Returns the ways in which a reply's first call can begin under a grammar.
  std::vector<std::string> call_starts() const {
    if (lead.empty()) return {};
    const std::string marker(section_open.empty() ? open : section_open);
    std::vector<std::string> starts = {marker, marker + ' ', marker + '\n'};
    for (std::string& start : starts) start += lead;
    if (syntax == CallSyntax::Xml) starts.push_back('\n' + std::string(kXmlFunction));
    return starts;
  }
};

constexpr CallFormat deepseek_calls(std::string_view name, CallSyntax syntax) {
  return {.name = name,
          .syntax = syntax,
          .open = "<｜tool▁call▁begin｜>",
          .close = "<｜tool▁call▁end｜>",
          .separator = "<｜tool▁sep｜>",
          .section_open = "<｜tool▁calls▁begin｜>",
          .section_close = "<｜tool▁calls▁end｜>",
          .lead = "<｜tool▁call▁begin｜>"};
}

constexpr CallFormat llama_calls(std::string_view name) {
  return {.name = name, .syntax = CallSyntax::JsonSequence, .open = "<|python_tag|>", .close = {}};
}

constexpr CallFormat qwen_xml_calls(std::string_view name) {
  return {.name = name, .syntax = CallSyntax::Xml, .other_open = kXmlFunction, .lead = kXmlFunction};
}

inline constexpr std::array kCallFormats = {
    deepseek_calls("deepseek_v3", CallSyntax::FencedJson),
    deepseek_calls("deepseek_v31", CallSyntax::NameThenJson),
    CallFormat{.name = "granite",
               .syntax = CallSyntax::JsonArray,
               .open = "<|tool_call|>",
               .close = {},
               .other_open = "<tool_call>",
               .lead = "[{"},
    CallFormat{.name = "hermes", .syntax = CallSyntax::JsonObject, .lead = "{\"name\":"},
    CallFormat{.name = "kimi_k2",
               .syntax = CallSyntax::IdThenJson,
               .open = "<|tool_call_begin|>",
               .close = "<|tool_call_end|>",
               .separator = "<|tool_call_argument_begin|>",
               .section_open = "<|tool_calls_section_begin|>",
               .section_close = "<|tool_calls_section_end|>",
               .lead = "<|tool_call_begin|>"},
    llama_calls("llama3_json"),
    llama_calls("llama4_json"),
    CallFormat{.name = "pangu",
               .syntax = CallSyntax::JsonArray,
               .open = "<|tool_call_start|>",
               .close = "<|tool_call_end|>",
               .lead = "[{"},
    CallFormat{.name = "pangu",
               .syntax = CallSyntax::JsonArray,
               .open = "[unused11]",
               .close = "[unused12]",
               .lead = "[{"},
    qwen_xml_calls("qwen3_coder"),
    qwen_xml_calls("qwen3_xml"),
};

// This format applies when the server has no tool parser, or the request has no tools.
inline constexpr CallFormat kNoCallFormat{.syntax = CallSyntax::JsonArray, .open = {}, .close = {}};

}  // namespace moesaic
