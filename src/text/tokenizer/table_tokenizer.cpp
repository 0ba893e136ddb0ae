#include "text/tokenizer/table_tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "core/memory_budget.h"
#include "text/tokenizer/detokenizer.h"

namespace moesaic {
namespace {

// The normalizer and the pre-tokenizer copy the text, and respelling it may double it.
constexpr std::size_t kTextCopies = 4;

struct EncodingFull : std::exception {};

}  // namespace

void TableTokenizer::Encoding::stop_if_full() const {
  if (tokens.size() > limit) throw EncodingFull();
}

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

std::vector<TokenId> TableTokenizer::encode_up_to(std::string_view text, bool add_special_tokens,
                                                  std::size_t limit) const {
  if (!utf8::is_valid(text)) fail("the text to tokenize is not valid UTF-8");
  const MemoryLease memory(kTextCopies * text.size() + 2 * sizeof(TokenId) * std::min(limit, text.size()));
  Encoding encoding{.limit = limit};
  std::vector<TokenId>& tokens = encoding.tokens;
  if (add_special_tokens) tokens = frame_.before;
  try {
    append_tokens(text, encoding);
  } catch (const EncodingFull&) {
    return std::move(tokens);
  }
  if (add_special_tokens) tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
  return std::move(tokens);
}

std::string TableTokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId token : tokens) text += detokenizer.push(token);
  text += detokenizer.finish();
  return text;
}

}  // namespace moesaic
