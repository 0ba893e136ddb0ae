#include "generate/request_memory.h"

#include <algorithm>
#include <limits>
#include <span>

#include "generate/prepared_request.h"

namespace moesaic::request_memory {
namespace {

constexpr int kPrepaidTokens = 64;

// The scheduler, the dispatcher and the reply each keep a record of a choice.
constexpr std::size_t kChoiceBytes = 2560;
constexpr std::size_t kVectorBytes = 64;
// A penalized or biased token has an entry in a hash table, and a logit edit in its sequence and in the
// batch.
constexpr std::size_t kEditBytes = 96;
// A stop string is kept twice, and its search table has 8 bytes for each of the string's bytes.
constexpr std::size_t kStopBytesPerByte = 10;

// The request has one copy of the tools, and each running choice's parser has another.
std::size_t of_tools(const PreparedRequest& request) {
  if (!request.tool_use) return 0;
  std::size_t bytes = 0;
  for (const Tool& tool : request.tool_use->tools)
    bytes += kVectorBytes + tool.name.size() + tool.parameters.size();
  return bytes;
}

std::size_t of_scored_token(std::size_t alternatives) {
  return sizeof(ScoredToken) + sizeof(TokenLogprob) * alternatives;
}

std::size_t of_scored_tokens(std::span<const ScoredToken> tokens) {
  return tokens.empty() ? 0 : tokens.size() * of_scored_token(tokens.front().top.size());
}

}  // namespace

std::size_t of_choices(const PreparedRequest& request) {
  const Request& common = request.common;
  std::size_t each = kChoiceBytes + common.cache_salt.size() +
                     sizeof(common.logit_bias[0]) * common.logit_bias.size() +
                     sizeof(TokenId) * (3 * common.stop_tokens.size() + common.allowed_tokens.size());
  for (const auto& word : common.bad_words) each += kVectorBytes + sizeof(TokenId) * word.size();
  if (request.text.thinking_token_budget) each += 3 * of_tools(request);  // for the budget's own parsers

  // The request keeps each prompt once, and each of its choices twice. Prompts are scored one after another.
  std::size_t bytes = each * request.choice_count() + of_tools(request) +
                      sizeof(TokenId) * request.prompt_tokens() * (1 + 2 * request.samples);
  std::size_t longest = 0;
  for (const PreparedPrompt& prompt : request.prompts) {
    bytes += prompt.echo.size() + prompt.text.size();
    longest = std::max(longest, prompt.tokens.size());
  }
  if (const auto& spec = request.grammar_spec) {
    bytes += spec->text.size();
    for (const std::string& choice : spec->choices) bytes += kVectorBytes + choice.size();
  }
  return bytes + (common.prompt_logprobs ? longest * of_scored_token(*common.prompt_logprobs) : 0);
}

std::size_t of_running_choice(const PreparedRequest& request, const PreparedPrompt& prompt) {
  const Request& common = request.common;
  const std::size_t penalized = common.penalties.repetition != 1 ? prompt.tokens.size() : 0;
  std::size_t bytes = kEditBytes * (common.logit_bias.size() + penalized) + of_tools(request);
  for (const std::string& stop : request.text.stop_strings)
    bytes += 2 * kVectorBytes + kStopBytesPerByte * stop.size();
  return bytes;
}

std::size_t of_update(const RequestUpdate& update) {
  return 2 * sizeof(update) + of_scored_tokens(update.tokens) + of_scored_tokens(update.prompt_logprobs);
}

std::size_t of_encoded_update(const ReplyCost& cost, const RequestUpdate& update) {
  return update.tokens.size() * cost.token_bytes + update.prompt_logprobs.size() * cost.prompt_token_bytes;
}

std::size_t of_reply(const PreparedRequest& request) {
  const ReplyCost& cost = request.reply_cost;
  const int certain_tokens = request.common.stop_tokens.empty() && request.text.stop_strings.empty()
                                 ? std::numeric_limits<int>::max()
                                 : request.common.min_tokens;
  const std::size_t prompt_copies = cost.repeats_prompt ? request.samples : 1;
  std::size_t whole = 0;
  std::size_t largest_event = 0;
  for (const PreparedPrompt& prompt : request.prompts) {
    const std::size_t about_prompt = prompt.text.size() + prompt.tokens.size() * cost.prompt_token_bytes;
    const auto tokens =
        static_cast<std::size_t>(std::min(prompt.max_tokens, std::max(kPrepaidTokens, certain_tokens)));
    whole +=
        prompt_copies * about_prompt + request.samples * (prompt.echo.size() + tokens * cost.token_bytes);
    largest_event = std::max(largest_event, about_prompt + prompt.echo.size());
  }
  return kReplyCopies * (cost.is_streamed ? largest_event : whole);
}

}  // namespace moesaic::request_memory
