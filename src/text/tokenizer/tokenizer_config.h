#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "core/json_view.h"
#include "core/token.h"
#include "text/tokenizer/added_tokens.h"

namespace moesaic {

// What the tokenizer's own file brings.
struct BaseVocabulary {
  int size;
  std::function<std::optional<TokenId>(std::string_view piece)> find;
  std::vector<JsonView> added_tokens;
};

// What transformers lays over that file: tokenizer_config.json and, in older checkpoints,
// special_tokens_map.json and added_tokens.json. Each of them may be absent.
struct TokenizerConfig {
  static TokenizerConfig read(const std::filesystem::path& folder, const BaseVocabulary& base);

  std::vector<AddedToken> added_tokens;  // the file's own among them
  std::optional<TokenId> bos;
  std::optional<TokenId> eos;
  std::optional<bool> add_bos;
  bool add_eos = false;  // for tokenizer.model only: the post-processor of a tokenizer.json decides
};

}  // namespace moesaic
