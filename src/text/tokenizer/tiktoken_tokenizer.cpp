// This file reads tiktoken.model, the vocabulary of the Kimi models. Each line is a token's bytes in base64,
// a space, and its rank, which is also its id. The rest of the tokenizer is Python code in the checkpoint, so
// its constants are repeated here.

#include <openssl/evp.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/io/files.h"
#include "core/text.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/table_tokenizer.h"
#include "text/tokenizer/tokenizer_config.h"
#include "text/tokenizer/tokenizer_file.h"

namespace moesaic {
namespace {

constexpr std::string_view kKimiTokenizerClass = "TikTokenTokenizer";

// A run of Han characters is a word, and the other letters split where their case changes.
constexpr std::string_view kKimiWords =
    R"([\p{Han}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The control tokens take this many ids after the ranks, whether or not tokenizer_config.json names them.
constexpr TokenId kControlIds = 256;
// Finding a token's merges takes time quadratic in its length.
constexpr std::size_t kMaxRankedBytes = 1024;

// OpenSSL writes a zero byte for each character of padding.
std::optional<std::string> from_base64(std::string_view text) {
  const std::size_t padding = text.size() - std::min(text.find('='), text.size());
  if (text.size() > 2 * kMaxRankedBytes || padding > 2) return std::nullopt;
  std::string bytes(text.size(), '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  if (std::cmp_less(size, padding)) return std::nullopt;
  bytes.resize(size - padding);
  return bytes;
}

// The control ids start at the number of ranks, so the ranks must have no gaps.
void check_ranks(const Vocabulary& vocabulary, std::size_t lines, const std::filesystem::path& file) {
  const std::vector<std::string_view> pieces = vocabulary.pieces_by_id();
  for (TokenId rank = 0; std::cmp_less(rank, lines); ++rank) {
    if (rank >= std::ssize(pieces) || pieces[rank].empty())
      fail("{}: it lists {} tokens, but none has the rank {}", file.string(), lines, rank);
    if (vocabulary.find(pieces[rank]) != rank)
      fail("{}: the token of rank {} is listed twice", file.string(), rank);
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (!vocabulary.find(to_byte_alphabet(std::string(1, static_cast<char>(byte)))))
      fail("{}: the byte 0x{:02X} has no token", file.string(), byte);
  }
}

// The pieces are spelled in GPT-2's alphabet, as the checkpoint's own tokenizer shows them.
Vocabulary read_ranks(const std::filesystem::path& file) {
  const std::string content = read_text_file(file);
  StringList pieces;
  std::vector<TokenId> ranks;
  std::string_view rest = content;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::size_t end = std::min(rest.find('\n'), rest.size() - 1) + 1;
    const std::string_view line = trim(std::exchange(rest, rest.substr(end)).substr(0, end));
    if (line.empty()) continue;
    const std::size_t space = std::min(line.find(' '), line.size());
    const std::optional<std::string> bytes = from_base64(line.substr(0, space));
    const std::optional<TokenId> rank = parse_whole<TokenId>(trim(line.substr(space)));
    if (!bytes || bytes->size() > kMaxRankedBytes || !rank || *rank < 0 ||
        *rank > kMaxTokenId - kControlIds) {
      fail("{}: line {}: expected a token of up to {} bytes in base64, and its rank", file.string(), number,
           kMaxRankedBytes);
    }
    pieces.push_back(to_byte_alphabet(*bytes));
    ranks.push_back(*rank);
  }
  const std::size_t lines = ranks.size();
  Vocabulary vocabulary(std::move(pieces), std::move(ranks));
  check_ranks(vocabulary, lines, file);
  return vocabulary;
}

// tiktoken finds a control token exactly as it is written, whatever flags the config gives it.
std::vector<AddedToken> control_tokens(const std::vector<AddedToken>& named, TokenId first) {
  std::vector<AddedToken> tokens;
  for (const AddedToken& token : named)
    tokens.push_back({.content = token.content, .id = token.id, .special = token.special});
  for (TokenId id = first; id < first + kControlIds; ++id) {
    if (!std::ranges::binary_search(named, id, {}, &AddedToken::id))
      tokens.push_back({.content = fmt::format("<|reserved_token_{}|>", id), .id = id, .special = true});
  }
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

// Text is cut at control tokens, and then into words, whose bytes merge in the order of their ranks.
class TiktokenTokenizer final : public TableTokenizer {
 public:
  explicit TiktokenTokenizer(const std::filesystem::path& file)
      : bpe_(read_ranks(file)), words_(Pattern::regex(kKimiWords, file.string())) {
    const std::vector<std::string_view> pieces = bpe_.vocabulary().pieces_by_id();
    const auto ranks = static_cast<TokenId>(pieces.size());
    // A control token keeps the id that the config gives it, even if the ranks can spell it too.
    const TokenizerConfig config = TokenizerConfig::read(
        file.parent_path(), {.size = ranks, .find = [](std::string_view) { return std::nullopt; }});
    if (config.class_name && config.class_name.required_string() != kKimiTokenizerClass) {
      config.class_name.reject(fmt::format("expected {}, the only class whose use of tiktoken.model is known",
                                           kKimiTokenizerClass));
    }
    added_ = control_tokens(config.added_tokens, ranks);
    if (added_.front().id < ranks) {
      fail("{}: tokenizer_config.json gives the id {} to {:?}, but the ranks take the first {} ids",
           file.string(), added_.front().id, added_.front().content, ranks);
    }
    bos_ = config.bos;
    eos_ = config.eos;
    splitter_ = AddedTokenSplitter(added_);
    fill_table(pieces, added_, [&](TokenId token) {
      return token < ranks ? *from_byte_alphabet(piece(token)) : std::string(piece(token));
    });
  }

  std::string normalize(std::string_view text) const override { return std::string(text); }
  std::optional<std::string> opening_bytes(TokenId token) const override { return std::string(bytes(token)); }
  utf8::Replacement replacement() const override { return utf8::Replacement::PerCharacter; }

 private:
  void append_tokens(std::string_view text, Encoding& encoding) const override {
    Bpe::Scratch scratch;
    splitter_.split(text, encoding.breaker, encoding.tokens, [&](std::string_view segment) {
      words_.partition(encoding.join(segment), [&](std::string_view word, bool /*is_match*/) {
        encoding.stop_if_full();
        bpe_.encode(to_byte_alphabet(word), scratch, encoding.tokens);
      });
    });
  }

  Bpe bpe_;
  Pattern words_;
  AddedTokenSplitter splitter_;
};

}  // namespace

std::unique_ptr<Tokenizer> load_tiktoken_tokenizer(const std::filesystem::path& file) {
  return std::make_unique<TiktokenTokenizer>(file);
}

}  // namespace moesaic
