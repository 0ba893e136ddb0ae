#include "server/served_model.h"

#include <algorithm>

namespace moesaic {
namespace {

std::vector<TokenId> collect_end_tokens(const Tokenizer& tokenizer, const ModelInfo& info) {
  std::vector<TokenId> tokens = info.eos_tokens;
  if (const auto main = tokenizer.eos()) {
    std::erase(tokens, *main);
    tokens.insert(tokens.begin(), *main);
  }
  return tokens;
}

std::size_t longest_token_bytes(const Tokenizer& tokenizer) {
  std::size_t longest = 0;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    longest = std::max(longest, tokenizer.piece(token).size());
  }
  return longest;
}

}  // namespace

ServedModel::ServedModel(const std::filesystem::path& folder, const EngineOptions& options,
                         const std::optional<std::string>& chat_template_source)
    : engine_(folder, options),
      tokenizer_(Tokenizer::load(folder)),
      chat_template_(ChatTemplate::load(folder, chat_template_source)),
      end_tokens_(collect_end_tokens(*tokenizer_, info())),
      max_prompt_bytes_(longest_token_bytes(*tokenizer_) * static_cast<std::size_t>(info().max_model_len)) {}

}  // namespace moesaic
