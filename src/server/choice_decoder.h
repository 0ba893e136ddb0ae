#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sched/request.h"
#include "text/stop_strings.h"
#include "text/stream_decoder.h"

namespace moesaic {

struct TextOptions {
  std::vector<std::string> stop_strings;
  bool include_stop_in_output = false;  // the stop string, or the stop token's text
  bool skip_special_tokens = true;
  std::optional<TokenId> main_end_token;  // the one stop token that is not reported as a stop reason
};

// A stretch of one choice: what a step added to it, or several such joined.
struct ChoiceOutput {
  std::string text;
  std::vector<SampledToken> prompt_logprobs;
  std::vector<SampledToken> tokens;
  std::optional<FinishReason> finish;
  std::variant<std::monostate, std::string, TokenId> stop_reason;

  void append(ChoiceOutput later);
};

// Turns the engine's updates for one request into text. A stop string finishes the choice before the engine
// does: the caller then cancels the request and drops its further updates.
class ChoiceDecoder {
 public:
  ChoiceDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const TextOptions& options);

  ChoiceOutput decode(RequestUpdate update);

 private:
  StreamDecoder decoder_;
  StopStrings stops_;
  bool include_stop_;
  std::optional<TokenId> main_end_token_;
};

}  // namespace moesaic
