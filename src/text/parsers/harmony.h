#pragma once

#include <array>
#include <string_view>

// Harmony is the chat format of OpenAI's gpt-oss. A reply is a series of messages, each with a header that
// names its channel and, for a call, its recipient. The prompt ends with the first "<|start|>assistant":
//
//   <|channel|>analysis<|message|>REASONING<|end|>
//   <|start|>assistant<|channel|>commentary<|message|>PREAMBLE<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS<|call|>
//
// A reply without a call ends with <|start|>assistant<|channel|>final<|message|>ANSWER<|return|>.
namespace moesaic::harmony {

inline constexpr std::string_view kStart = "<|start|>", kChannel = "<|channel|>",
                                  kConstrain = "<|constrain|>", kMessage = "<|message|>", kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>", kReturn = "<|return|>";
inline constexpr std::string_view kAssistant = "assistant", kRecipient = "to=";
inline constexpr std::string_view kAnalysis = "analysis", kCommentary = "commentary", kFinal = "final";

inline constexpr std::string_view kAuthor = "<|start|>assistant";
inline constexpr std::string_view kReasoningHeader = "<|channel|>analysis<|message|>";
inline constexpr std::string_view kPreambleHeader = "<|channel|>commentary<|message|>";

// The markers stand within a reply, and the stop tokens end it.
inline constexpr std::array kMarkers = {kStart, kChannel, kConstrain, kMessage, kEnd};
inline constexpr std::array kStopTokens = {kReturn, kCall};

}  // namespace moesaic::harmony
