#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/json.h"
#include "sched/request.h"
#include "text/tokenizer/tokenizer.h"

// These functions write logprobs as OpenAI's APIs do.
namespace moesaic {

// This is the usual size of a token's or an alternative's part of logprob_entry(), as JSON.
inline constexpr std::size_t kLogprobEntryBytes = 80;

// Returns -9999 for minus infinity, which JSON lacks. A double is printed so that it reads back as the float.
double logprob_value(float logprob);
// Returns the text of a lone token, in which a part of a character becomes U+FFFD, or else "token_id:N".
std::string token_label(const Tokenizer& tokenizer, TokenId token, bool as_id = false);
// Returns at most `count` of a token's alternatives.
std::span<const TokenLogprob> best_alternatives(const ScoredToken& scored, int count);

// Returns a token's entry among the logprobs of a chat or a response.
Json logprob_entry(const Tokenizer& tokenizer, const ScoredToken& scored, int alternatives, bool as_ids);

}  // namespace moesaic
