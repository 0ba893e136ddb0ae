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

// A BaseVocabulary is what the vocabulary's own file defines.
struct BaseVocabulary {
  int size;
  std::function<std::optional<TokenId>(std::string_view piece)> find;
  std::vector<JsonView> added_tokens;
};

// A TokenizerConfig is what transformers applies on top of that file: tokenizer_config.json and, in older
// checkpoints, special_tokens_map.json and added_tokens.json. Each of them may be absent.
struct TokenizerConfig {
  static TokenizerConfig read(const std::filesystem::path& folder, const BaseVocabulary& base);

  JsonView class_name;                   // `tokenizer_class`
  std::vector<AddedToken> added_tokens;  // The list includes the base vocabulary's added tokens.
  std::optional<TokenId> bos;
  std::optional<TokenId> eos;
  std::optional<bool> add_bos;
  bool add_eos = false;  // Only tokenizer.model uses this; in tokenizer.json the post-processor decides.
};

}  // namespace moesaic
