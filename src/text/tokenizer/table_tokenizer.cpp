#include "text/tokenizer/table_tokenizer.h"

#include "core/error.h"
#include "text/tokenizer/detokenizer.h"

namespace moesaic {

void TableTokenizer::fill_table(std::vector<std::string_view> pieces, std::span<const AddedToken> added,
                                const std::function<std::string(TokenId)>& bytes_of) {
  for (const AddedToken& token : added) {
    if (token.id >= std::ssize(pieces)) pieces.resize(token.id + 1);
    pieces[token.id] = token.content;
  }
  special_.resize(pieces.size());
  for (const AddedToken& token : added) special_[token.id] = token.special;
  for (const std::string_view text : pieces) pieces_.push_back(text);
  for (TokenId token = 0; token < size(); ++token)
    bytes_.push_back(pieces[token].empty() ? "" : bytes_of(token));
}

std::vector<TokenId> TableTokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (!utf8::is_valid(text)) fail("the text to tokenize is not valid UTF-8");
  std::vector<TokenId> tokens;
  if (add_special_tokens) tokens = frame_.before;
  append_tokens(text, tokens);
  if (add_special_tokens) tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
  return tokens;
}

std::string TableTokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId token : tokens) text += detokenizer.push(token);
  text += detokenizer.finish();
  return text;
}

}  // namespace moesaic
