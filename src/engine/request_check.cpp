#include "engine/request_check.h"

#include <span>

#include "core/error.h"

namespace moesaic {
namespace {

void check_tokens(const char* field, std::span<const TokenId> tokens, const ModelInfo& info) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= info.vocabulary_size) {
      fail("{} has token id {}, outside the vocabulary of {}", field, token, info.vocabulary_size);
    }
  }
}

void check_lengths(const Request& request, const ModelInfo& info) {
  if (request.prompt.empty()) fail("the prompt is empty");
  if (request.max_tokens < 0) fail("max_tokens is negative");
  if (std::ssize(request.prompt) + request.max_tokens > info.max_model_len) {
    fail("this model's maximum context length is {} tokens, but the prompt has {} and max_tokens is {}",
         info.max_model_len, request.prompt.size(), request.max_tokens);
  }
  for (const std::optional<int> count : {request.logprobs, request.prompt_logprobs}) {
    if (count && (*count < 0 || *count > kMaxTopLogprobs)) fail("logprobs must be 0 to {}", kMaxTopLogprobs);
  }
}

void check_lists(const Request& request, const ModelInfo& info) {
  check_tokens("the prompt", request.prompt, info);
  check_tokens("allowed_token_ids", request.allowed_tokens, info);
  for (const auto& [token, bias] : request.logit_bias) check_tokens("logit_bias", {&token, 1}, info);
  for (const std::vector<TokenId>& word : request.bad_words) {
    if (word.empty()) fail("bad_words has a word of no tokens");
    check_tokens("bad_words", word, info);
  }
}

}  // namespace

void check_request(const Request& request, const ModelInfo& info) {
  check_lengths(request, info);
  check_lists(request, info);
}

}  // namespace moesaic
