#include "text/tokenizer/table_tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "core/memory/memory_budget.h"
#include "text/parsers/harmony.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/metaspace.h"

namespace moesaic {
namespace {

// The normalizer and the pre-tokenizer copy the text, and respelling it may double it.
constexpr std::size_t kTextCopies = 4;

struct EncodingFull : std::exception {};

}  // namespace

void TableTokenizer::Encoding::stop_if_full() const {
  if (tokens.size() > limit) throw EncodingFull();
}

std::string_view TableTokenizer::Encoding::join(std::string_view segment) {
  was_broken = !breaker.empty() && segment.find(breaker) != segment.npos;
  if (!was_broken) return segment;
  memory.cover(segment.size());
  return joined = replace_all(segment, breaker, "");
}

void TableTokenizer::spell_out_added_tokens(
    Encoding& encoding, std::size_t first, std::optional<TokenId> unknown,
    const std::function<void(std::string_view)>& append_character) const {
  if (encoding.breaker.empty()) return;
  const auto is_added = [&](TokenId token) {
    return token != unknown && (encoding.was_broken || is_special(token)) &&
           std::ranges::binary_search(added_, token, {}, &AddedToken::id);
  };
  std::vector<TokenId>& tokens = encoding.tokens;
  const auto found = std::find_if(tokens.begin() + std::ptrdiff_t(first), tokens.end(), is_added);
  const std::vector<TokenId> rest(found, tokens.end());
  tokens.erase(found, tokens.end());
  for (const TokenId token : rest) {
    if (!is_added(token)) {
      tokens.push_back(token);
      continue;
    }
    for (std::string_view text = piece(token); !text.empty(); text.remove_prefix(utf8::first(text).size))
      append_character(text.substr(0, utf8::first(text).size));
  }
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
                                                  std::size_t limit, std::string_view breaker) const {
  if (!utf8::is_valid(text)) fail("the text to tokenize is not valid UTF-8");
  const MemoryLease memory(kTextCopies * text.size() + 2 * sizeof(TokenId) * std::min(limit, text.size()));
  Encoding encoding{.limit = limit, .breaker = breaker};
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

namespace {

std::unique_ptr<Tokenizer> load_first_found(const std::filesystem::path& folder) {
  if (const auto file = folder / "tokenizer.json"; is_regular_file(file)) return load_json_tokenizer(file);
  if (const auto file = folder / "tokenizer.model"; is_regular_file(file))
    return load_sentencepiece_tokenizer(file);
  if (const auto file = folder / "tiktoken.model"; is_regular_file(file))
    return load_tiktoken_tokenizer(file);
  fail("{}: there is no tokenizer.json or tokenizer.model, and no tiktoken.model", folder.string());
}

}  // namespace

std::unique_ptr<Tokenizer> Tokenizer::load(const std::filesystem::path& folder) {
  using namespace harmony;
  std::unique_ptr<Tokenizer> tokenizer = load_first_found(folder);
  tokenizer->is_harmony_ =
      std::ranges::all_of(std::array{kStart, kChannel, kMessage, kEnd}, [&](std::string_view marker) {
        return std::ranges::count(tokenizer->added_tokens(), marker, &AddedToken::content) > 0;
      });
  return tokenizer;
}

}  // namespace moesaic
