#include "engine/request_check.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/error.h"

namespace moesaic {
namespace {

// A step goes through each of a request's lists, on the thread that serves all requests.
constexpr std::size_t kMaxListedTokens = 1 << 18;
constexpr std::size_t kLongestSalt = 4096;

void check_tokens(const char* field, std::span<const TokenId> tokens, const ModelInfo& info) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= info.vocabulary_size) {
      fail("{} has token id {}, outside the vocabulary of {}", field, token, info.vocabulary_size);
    }
  }
}

void check_size(const char* field, std::size_t tokens) {
  if (tokens > kMaxListedTokens)
    fail("{} has {} tokens, and the limit is {}", field, tokens, kMaxListedTokens);
}

void check_lengths(const Request& request, const ModelInfo& info) {
  if (request.prompt.empty()) fail("the prompt is empty");
  if (request.max_tokens < 0) fail("max_tokens is negative");
  if (std::ssize(request.prompt) + request.max_tokens > info.max_model_len) {
    fail("this model's maximum context length is {} tokens, but the prompt has {} and max_tokens is {}",
         info.max_model_len, request.prompt.size(), request.max_tokens);
  }
  if (request.min_tokens < 0 || request.min_tokens > request.max_tokens) {
    fail("min_tokens must be 0 to max_tokens, which is {}", request.max_tokens);
  }
  for (const std::optional<int> count : {request.logprobs, request.prompt_logprobs}) {
    if (count && (*count < 0 || *count > kMaxTopLogprobs)) fail("logprobs must be 0 to {}", kMaxTopLogprobs);
  }
  if (request.cache_salt.size() > kLongestSalt) fail("cache_salt is longer than {} bytes", kLongestSalt);
}

// Each test is written so that NaN fails it.
void check_sampling(const SamplingParams& params, const Penalties& penalties) {
  if (!(params.temperature >= 0 && std::isfinite(params.temperature)))
    fail("temperature must be finite, and at least 0");
  if (params.top_k < 0) fail("top_k is negative");
  if (!(params.min_p >= 0 && params.min_p <= 1)) fail("min_p must be 0 to 1");
  if (!(params.top_p > 0 && params.top_p <= 1)) fail("top_p must be above 0, and at most 1");
  if (!(penalties.repetition > 0 && std::isfinite(penalties.repetition)))
    fail("repetition_penalty must be finite, and above 0");
  if (!(std::abs(penalties.presence) <= 2)) fail("presence_penalty must be -2 to 2");
  if (!(std::abs(penalties.frequency) <= 2)) fail("frequency_penalty must be -2 to 2");
}

void check_lists(const Request& request, const ModelInfo& info) {
  check_tokens("the prompt", request.prompt, info);
  check_size("stop_token_ids", request.stop_tokens.size());
  check_tokens("allowed_token_ids", request.allowed_tokens, info);
  check_size("logit_bias", request.logit_bias.size());
  for (const auto& [token, bias] : request.logit_bias) {
    check_tokens("logit_bias", {&token, 1}, info);
    if (!std::isfinite(bias)) fail("logit_bias for token id {} is not finite", token);
  }
  std::size_t bad_tokens = 0;
  for (const std::vector<TokenId>& word : request.bad_words) {
    if (word.empty()) fail("bad_words has a word of no tokens");
    check_tokens("bad_words", word, info);
    bad_tokens += word.size();
  }
  check_size("bad_words", bad_tokens);
}

void check_first_token_exists(const Request& request) {
  if (request.allowed_tokens.empty()) return;
  std::vector<TokenId> banned = request.min_tokens > 0 ? request.stop_tokens : std::vector<TokenId>{};
  for (const std::vector<TokenId>& word : request.bad_words) {
    if (word.size() == 1) banned.push_back(word.front());
  }
  std::ranges::sort(banned);
  const auto is_banned = [&](TokenId token) { return std::ranges::binary_search(banned, token); };
  if (std::ranges::all_of(request.allowed_tokens, is_banned)) {
    fail("allowed_token_ids has only tokens that bad_words or min_tokens ban");
  }
}

}  // namespace

void check_request(const Request& request, const ModelInfo& info) {
  check_lengths(request, info);
  check_sampling(request.sampling, request.penalties);
  check_lists(request, info);
  check_first_token_exists(request);
}

}  // namespace moesaic
