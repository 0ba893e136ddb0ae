#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sched/request.h"
#include "server/stop_gate.h"
#include "text/parsers/reply_parser.h"
#include "text/stop_strings.h"
#include "text/tokenizer/detokenizer.h"

namespace moesaic {

struct TextOptions {
  std::vector<std::string> stop_strings;
  int min_tokens = 0;                   // a stop string counts only if it ends in a later token
  bool include_stop_in_output = false;  // the stop string, or the stop token's text
  bool skip_special_tokens = true;
  std::span<const TokenId> kept_tokens;   // special, but never skipped; must outlive the decoder
  std::optional<TokenId> main_end_token;  // the one stop token that is not reported as a stop reason
};

// A stretch of one choice: what a token added to it, or several such joined.
struct ChoiceOutput {
  std::string text;
  std::optional<ReplyDelta> parts;  // the text sorted, if the choice has a parser
  std::vector<SampledToken> prompt_logprobs;
  std::vector<SampledToken> tokens;
  int cached_tokens = 0;
  std::optional<FinishReason> finish;
  std::variant<std::monostate, std::string, TokenId> stop_reason;

  void append(ChoiceOutput later);
};

// Turns the engine's updates for one request into text. A stop string finishes the choice before the engine
// does: the caller then cancels the request and drops its further updates.
class ChoiceDecoder {
 public:
  ChoiceDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const TextOptions& options,
                std::unique_ptr<ReplyParser> parser = nullptr);

  // One stretch for each token, so that nothing depends on how many a step brings; or one without a token.
  std::vector<ChoiceOutput> decode_each(RequestUpdate update);
  // Those stretches joined.
  ChoiceOutput decode(RequestUpdate update);

 private:
  void add_token(const SampledToken& sampled, ChoiceOutput& output);
  std::string cut_at_stop(std::string_view text);
  void settle(ChoiceOutput& output);

  Detokenizer decoder_;
  StopStrings stops_;
  std::optional<StopGate> gate_;  // until `min_tokens` have passed
  std::unique_ptr<ReplyParser> parser_;
  int shielded_tokens_;  // still to come
  bool include_stop_;
  std::optional<TokenId> main_end_token_;
};

}  // namespace moesaic
