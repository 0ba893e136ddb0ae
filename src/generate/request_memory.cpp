#include "generate/request_memory.h"

#include <algorithm>

namespace moesaic::request_memory {
namespace {

constexpr int kPrepaidTokens = 64;

// The scheduler, the dispatcher and the reply each keep a record of a choice.
constexpr std::size_t kChoiceBytes = 2560;
constexpr std::size_t kVectorBytes = 64;
// A token that is penalized or biased has an entry in a hash table, and an edit here and in the batch.
constexpr std::size_t kEditBytes = 96;
// A stop string is kept twice, with a table of 8 bytes for each of its own.
constexpr std::size_t kStopBytesPerByte = 10;

// These are usual sizes in JSON.
constexpr std::size_t kTokenTextBytes = 12;
constexpr std::size_t kTokenIdBytes = 7;
constexpr std::size_t kChatLogprobBytes = 80;
constexpr std::size_t kCompletionLogprobBytes = 32;
constexpr std::size_t kPromptLogprobBytes = 72;

std::size_t values_of(std::optional<int> alternatives) { return alternatives ? *alternatives + 1 : 0; }

std::size_t json_of_token(const GenerationRequest& request) {
  const std::size_t value = request.endpoint == Endpoint::Chat ? kChatLogprobBytes : kCompletionLogprobBytes;
  return kTokenTextBytes + (request.reply.token_ids ? kTokenIdBytes : 0) +
         values_of(request.reply.logprobs) * value;
}

std::size_t json_of_prompt_token(const GenerationRequest& request) {
  const ReplyOptions& reply = request.reply;
  const bool echoed = reply.echo && request.endpoint == Endpoint::Completions;
  return (reply.token_ids ? kTokenIdBytes : 0) + values_of(reply.prompt_logprobs) * kPromptLogprobBytes +
         (echoed ? values_of(reply.logprobs) * kCompletionLogprobBytes : 0);
}

}  // namespace

std::size_t of_choices(const GenerationRequest& request) {
  const Request& common = request.common;
  std::size_t each = kChoiceBytes + common.cache_salt.size() +
                     sizeof(common.logit_bias[0]) * common.logit_bias.size() +
                     sizeof(TokenId) * (3 * common.stop_tokens.size() + common.allowed_tokens.size());
  for (const auto& word : common.bad_words) each += kVectorBytes + sizeof(TokenId) * word.size();

  // The request keeps each prompt once, and each of its choices twice. Prompts are scored one after another.
  std::size_t bytes =
      each * request.choice_count() + sizeof(TokenId) * request.prompt_tokens() * (1 + 2 * request.samples);
  std::size_t longest = 0;
  for (const Prompt& prompt : request.prompts) {
    bytes += prompt.echo.size() + prompt.text.size();
    longest = std::max(longest, prompt.tokens.size());
  }
  for (const Tool& tool : request.tool_use.tools)
    bytes += kVectorBytes + tool.name.size() + tool.parameters.size();
  if (const auto& spec = request.grammar_spec) {
    bytes += spec->text.size();
    for (const std::string& choice : spec->choices) bytes += kVectorBytes + choice.size();
  }
  return bytes + (common.prompt_logprobs ? longest * sizeof(SampledToken) : 0);
}

std::size_t of_running_choice(const GenerationRequest& request, const Prompt& prompt) {
  const Request& common = request.common;
  std::size_t bytes =
      kEditBytes * (common.logit_bias.size() + (common.penalties.repetition != 1 ? prompt.tokens.size() : 0));
  for (const std::string& stop : request.text.stop_strings)
    bytes += 2 * kVectorBytes + kStopBytesPerByte * stop.size();
  for (const Tool& tool : request.tool_use.tools)
    bytes += kVectorBytes + tool.name.size() + tool.parameters.size();
  return bytes;
}

std::size_t of_update(const RequestUpdate& update) {
  return 2 * sizeof(update) + sizeof(SampledToken) * (update.tokens.size() + update.prompt_logprobs.size());
}

std::size_t json_of(const GenerationRequest& request, const RequestUpdate& update) {
  return update.tokens.size() * json_of_token(request) +
         update.prompt_logprobs.size() * json_of_prompt_token(request);
}

std::size_t of_reply(const GenerationRequest& request) {
  const int certain_tokens = request.common.stop_tokens.empty() && request.text.stop_strings.empty()
                                 ? std::numeric_limits<int>::max()
                                 : request.common.min_tokens;
  const std::size_t prompt_copies = request.endpoint == Endpoint::Chat ? 1 : request.samples;
  std::size_t whole = 0;
  std::size_t largest_event = 0;
  for (const Prompt& prompt : request.prompts) {
    const std::size_t about_prompt =
        prompt.text.size() + prompt.tokens.size() * json_of_prompt_token(request);
    const auto tokens =
        static_cast<std::size_t>(std::min(prompt.max_tokens, std::max(kPrepaidTokens, certain_tokens)));
    whole += prompt_copies * about_prompt +
             request.samples * (prompt.echo.size() + tokens * json_of_token(request));
    largest_event = std::max(largest_event, about_prompt + prompt.echo.size());
  }
  return kReplyCopies * (request.reply.stream ? largest_event : whole);
}

}  // namespace moesaic::request_memory
