#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/parsers/harmony.h"
#include "text/parsers/tools.h"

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
  // If true, a constraint never offers the model an answer in place of its reasoning. That choice would ban
  // the line break that GLM-4.5 writes before its opening marker.
  bool always_reasons = false;
  // If true, the reasoning and its markers go to the content, and still no constraint or call applies there.
  bool stays_in_content = false;
};

// These name the format of gpt-oss, whose messages hold both reasoning and calls (harmony.h).
inline constexpr std::string_view kHarmonyReasoningParser = "openai_gptoss";
inline constexpr std::string_view kHarmonyToolParser = "openai";

inline constexpr ReasoningFormat kMiniMaxM3Reasoning{
    .name = "minimax_m3", .open = "<mm:think>", .close = "</mm:think>", .needs_open = true};

inline constexpr std::array kReasoningFormats = {
    ReasoningFormat{.name = "deepseek_r1"},
    ReasoningFormat{.name = "deepseek_v3", .reasons_by_default = false},
    ReasoningFormat{.name = "deepseek_v4"},
    ReasoningFormat{.name = "glm45", .always_reasons = true},
    ReasoningFormat{.name = "glm47", .always_reasons = true},
    ReasoningFormat{.name = "granite",
                    .open = "Here is my thought process:",
                    .close = "Here is my response:",
                    .other_open = "Here's my thought process:",
                    .other_close = "Here's my response:",
                    .needs_open = true},
    ReasoningFormat{.name = "kimi_k2"},
    ReasoningFormat{.name = "minimax_m2"},
    ReasoningFormat{.name = "minimax_m2_append_think", .stays_in_content = true},
    kMiniMaxM3Reasoning,
    ReasoningFormat{.name = kHarmonyReasoningParser,
                    .open = harmony::kReasoningHeader,
                    .close = harmony::kEnd,
                    .needs_open = true},
    ReasoningFormat{.name = "pangu"},
    ReasoningFormat{.name = "pangu", .open = "[unused16]", .close = "[unused17]"},
    ReasoningFormat{.name = "qwen3"},
    ReasoningFormat{.name = "qwen4"},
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
  QwenXml,       // <function=N>, <parameter=K>V</parameter> for each argument, </function>
  MiniMaxXml,    // for each call <invoke name="N">, <parameter name="K">V</parameter> for each argument,
                 // </invoke>
  Dsml,          // as MiniMaxXml, with the mark inside each tag, and string="true" or "false" on a parameter
  Elements,      // <invoke name="N">, <K>V</K> for each argument, </invoke>, with the mark before each tag
  GlmXml,        // N, and <arg_key>K</arg_key><arg_value>V</arg_value> for each argument
  Harmony,       // a message to functions.N, which needs no block
};

inline constexpr std::string_view kToolCall = "<tool_call>";
inline constexpr std::string_view kXmlFunction = "<function=";
inline constexpr std::string_view kXmlInvoke = "<invoke name=";
inline constexpr std::string_view kDsmlMark = "｜DSML｜";
inline constexpr std::string_view kDsmlInvoke = "<｜DSML｜invoke name=";
inline constexpr std::string_view kElementInvoke = "]<]minimax[>[<invoke name=";
inline constexpr std::string_view kItemElement = "item";  // An array's elements have this name.
inline constexpr std::string_view kArgKey = "<arg_key>", kArgKeyEnd = "</arg_key>";
inline constexpr std::string_view kArgValue = "<arg_value>", kArgValueEnd = "</arg_value>";
inline constexpr std::string_view kCallIdPrefix = "functions.";

struct CallFormat {
  std::string_view name;
  CallSyntax syntax;
  std::string_view open = kToolCall;
  std::string_view close = "</tool_call>";
  std::string_view other_open = {};
  std::string_view separator = {};
  // The section markers enclose all of a reply's blocks.
  std::string_view section_open = {};
  std::string_view section_close = {};
  // The lead follows the first marker of a call, and distinguishes a real marker from a quoted one.
  std::string_view lead = {};
  std::string_view mark = {};  // This token is part of every tag.
  // Without a grammar, these misspellings of `open` count too.
  std::array<std::string_view, 2> misspelled_opens = {};
  // If true, only `open` as one token starts a block, and `other_open` counts only within a block.
  bool needs_token = false;
  bool has_short_ids = false;  // The model's template takes only ids of nine letters and digits.

  // XML leaves a value's type to the function's schema.
  constexpr bool is_xml() const {
    return syntax == CallSyntax::QwenXml || syntax == CallSyntax::MiniMaxXml ||
           syntax == CallSyntax::GlmXml || syntax == CallSyntax::Dsml || syntax == CallSyntax::Elements;
  }
  constexpr std::array<std::string_view, 3> openers() const { return {section_open, open, other_open}; }

  // Returns the ways in which a reply's first call can begin under a grammar.
  std::vector<std::string> call_starts(std::span<const Tool> tools) const {
    if (syntax == CallSyntax::GlmXml) {
      // A name takes the place of the lead. One that begins another comes first, so it matches without delay.
      std::vector<std::string> starts;
      for (const Tool& tool : tools) starts.push_back(std::string(open) + tool.name);
      std::ranges::sort(starts);
      return starts;
    }
    if (lead.empty()) return {};
    const std::string marker(section_open.empty() ? open : section_open);
    std::vector<std::string> starts = {marker, marker + ' ', marker + '\n'};
    for (std::string& start : starts) start += lead;
    if (is_xml()) starts.push_back('\n' + std::string(other_open));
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

constexpr CallFormat dsml_calls(std::string_view name, std::string_view open, std::string_view close,
                                std::array<std::string_view, 2> misspelled_opens = {}) {
  return {.name = name,
          .syntax = CallSyntax::Dsml,
          .open = open,
          .close = close,
          .other_open = kDsmlInvoke,
          .lead = kDsmlInvoke,
          .mark = kDsmlMark,
          .misspelled_opens = misspelled_opens};
}

constexpr CallFormat hermes_calls(std::string_view name) {
  return {.name = name, .syntax = CallSyntax::JsonObject, .lead = "{\"name\":"};
}

constexpr CallFormat llama_calls(std::string_view name) {
  return {.name = name, .syntax = CallSyntax::JsonSequence, .open = "<|python_tag|>", .close = {}};
}

constexpr CallFormat qwen_xml_calls(std::string_view name, bool needs_token = false) {
  return {.name = name,
          .syntax = CallSyntax::QwenXml,
          .other_open = kXmlFunction,
          .lead = kXmlFunction,
          .needs_token = needs_token};
}

inline constexpr std::array kCallFormats = {
    deepseek_calls("deepseek_v3", CallSyntax::FencedJson),
    deepseek_calls("deepseek_v31", CallSyntax::NameThenJson),
    dsml_calls("deepseek_v32", "<｜DSML｜function_calls>", "</｜DSML｜function_calls>"),
    dsml_calls("deepseek_v4", "<｜DSML｜tool_calls>", "</｜DSML｜tool_calls>",
               {"<｜DSML｜toolcalls>", "<｜DSML｜tool>"}),
    CallFormat{.name = "glm45", .syntax = CallSyntax::GlmXml},
    CallFormat{.name = "glm47", .syntax = CallSyntax::GlmXml},
    CallFormat{.name = "granite",
               .syntax = CallSyntax::JsonArray,
               .open = "<|tool_call|>",
               .close = {},
               .other_open = "<tool_call>",
               .lead = "[{"},
    hermes_calls("hermes"),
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
    CallFormat{.name = "minimax_m2",
               .syntax = CallSyntax::MiniMaxXml,
               .open = "<minimax:tool_call>",
               .close = "</minimax:tool_call>",
               .other_open = kXmlInvoke,
               .lead = kXmlInvoke},
    CallFormat{.name = "minimax_m3",
               .syntax = CallSyntax::Elements,
               .open = "]<]minimax[>[<tool_call>",
               .close = "]<]minimax[>[</tool_call>",
               .other_open = kElementInvoke,
               .lead = kElementInvoke,
               .mark = "]<]minimax[>["},
    CallFormat{.name = "mistral",
               .syntax = CallSyntax::NameThenJson,
               .open = "[TOOL_CALLS]",
               .close = {},
               .separator = "[ARGS]",
               .has_short_ids = true},
    CallFormat{.name = "mistral",
               .syntax = CallSyntax::JsonArray,
               .open = "[TOOL_CALLS]",
               .close = {},
               .lead = "[{",
               .has_short_ids = true},
    CallFormat{.name = kHarmonyToolParser, .syntax = CallSyntax::Harmony, .open = {}, .close = {}},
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
    hermes_calls("qwen3_json"),
    qwen_xml_calls("qwen3_xml"),
    qwen_xml_calls("qwen4", true),
    qwen_xml_calls("qwen4"),
};

// This format applies when the server has no tool parser, or the request has no tools.
inline constexpr CallFormat kNoCallFormat{.syntax = CallSyntax::JsonArray, .open = {}, .close = {}};

}  // namespace moesaic
