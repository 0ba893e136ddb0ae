#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/tokenizer.h"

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

// The markers stand within a reply, and the stop tokens end it.
inline constexpr std::array kMarkers = {kStart, kChannel, kConstrain, kMessage, kEnd};
inline constexpr std::array kStopTokens = {kReturn, kCall};

inline bool is_vocabulary(const Tokenizer& tokenizer) {
  return std::ranges::all_of(std::array{kStart, kChannel, kMessage, kEnd}, [&](std::string_view marker) {
    return std::ranges::count(tokenizer.added_tokens(), marker, &AddedToken::content) > 0;
  });
}

}  // namespace moesaic::harmony
